"""What a command would do, from its words. Every language's ways to start one lead here."""

from __future__ import annotations

import re
from itertools import pairwise

from .facts import UNKNOWN, Facts, names

_NETWORK = names("""
    curl wget nc ncat netcat socat ssh scp sftp ftp telnet ping dig nslookup host nmap aria2c lynx traceroute
""")
_SHELLS = names("sh bash dash zsh ksh")
_WRAPPERS = names("sudo env nohup time timeout nice exec command builtin xargs stdbuf setsid")
_OPEN_NO_FILE = names("echo printf : true false cut tr expr basename dirname")
_BEFORE_A_PATTERN = names("= == != =~ -path -wholename -regex -name --prefix")
_FIRST_IS_A_PATTERN = names("grep egrep sed awk rg jq")
_INSTALLERS = {
    **dict.fromkeys(names("pip pipx uv conda mamba micromamba poetry"), names("install add download")),
    **dict.fromkeys(names("npm yarn pnpm bun"), names("install i add ci")),
    **dict.fromkeys(names("apt apt-get dnf yum apk brew gem cargo go"), names("install add get")),
}
_TAKE_A_VALUE = names(
    "-t --target -i --index-url --extra-index-url --prefix --registry --root --cache-dir --timeout"
)
_PIPS_TAKE_A_VALUE = names(
    "-f --find-links --upgrade-strategy --no-binary --only-binary --trusted-host --progress-bar --retries"
)
_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:\[[\w,-]*\])?(?:[=<>!~@][\w.,*<>=!~^-]*)?")
_VERSIONED = re.compile(r"(python|pip)[\d.]*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SIZE = re.compile(r"(?:\w+=)?(\d{1,18})([KMGT]?)i?B?", re.IGNORECASE)


def program_of(word: str) -> str:
    name = word.rpartition("/")[2]
    return match[1] if (match := _VERSIONED.fullmatch(name)) else name


def read_command(words: list[str], line: int, facts: Facts) -> str:
    """Returns the name of the program."""
    if words[:2] in (["command", "-v"], ["command", "-V"]):
        return words[0]
    while words and (
        (assignment := _ASSIGNMENT.fullmatch(words[0]))
        or program_of(words[0]) in _WRAPPERS
        or words[0] in ("export", "local", "declare", "readonly")
    ):
        if assignment:
            facts.assignment(line, assignment[1], assignment[2])
        words = words[1:]
        while not assignment and words and (words[0].startswith("-") or words[0][:1].isdigit()):
            words = words[1:]
    if not words:
        return ""
    program, arguments = program_of(words[0]), words[1:]
    if arguments in (["--version"], ["--help"]):
        return program
    if (
        program in _NETWORK
        or (program == "git" and _reaches_a_remote(arguments))
        or (program == "openssl" and "s_client" in arguments)
    ):
        facts.add("network", line, program)
        for before, word in pairwise(words):
            name, _, value = word.partition(":")
            facts.assignment(line, "password" if before in ("-u", "--user") else name, value.strip())
    elif (program == "python" or UNKNOWN in program) and "-m" in arguments[:-1]:
        return read_command(arguments[arguments.index("-m") + 1 :], line, facts)
    elif program in _INSTALLERS:
        _read_installation(program, arguments, line, facts)
    elif program == "npx":
        _name_packages([word for word in arguments if not word.startswith("-")][:1], line, facts)
    elif program == "eval":
        facts.add("obfuscation", line, "eval")
        facts.nested(line, " ".join(arguments), "bash")
    elif not _read_interpreter(program, arguments, line, facts):
        _read_files(program, words, line, facts)
    return program


def _reaches_a_remote(arguments: list[str]) -> bool:
    if "clone" in arguments:
        return any(":" in word or UNKNOWN in word for word in arguments)
    return not names("fetch pull push ls-remote").isdisjoint(arguments[:3])


def _read_installation(program: str, arguments: list[str], line: int, facts: Facts) -> None:
    verbs = [at for at, word in enumerate(arguments) if word in _INSTALLERS[program]]
    if not verbs:
        return
    rest = arguments[verbs[0] + 1 :]
    take_a_value = _TAKE_A_VALUE | (_PIPS_TAKE_A_VALUE if program in ("pip", "uv") else set())
    if any(word.startswith(("-r", "--requirement", "-e", "--editable")) for word in rest):
        facts.add("install", line, "")
    packages = [
        word
        for before, word in zip(["", *rest], rest, strict=False)
        if not word.startswith("-") and before not in take_a_value and before != "-r"
    ]
    _name_packages(packages, line, facts)


def _name_packages(packages: list[str], line: int, facts: Facts) -> None:
    """No name means that the code does not say which."""
    for package in packages or [""]:
        facts.add("install", line, match[1] if (match := _PACKAGE.fullmatch(package)) else "")


def _read_interpreter(program: str, arguments: list[str], line: int, facts: Facts) -> bool:
    language = language_of(program)
    if not language:
        return False
    if language == "bash":
        facts.add("subprocess", line, program)
    for flag, code in pairwise(arguments):
        if re.fullmatch(r"-[ep]+|--eval" if language == "javascript" else r"-[a-zA-Z]*c", flag):
            facts.nested(line, code if language == "bash" else code.replace(UNKNOWN, "_"), language)
            return True
    return False


def language_of(program: str) -> str | None:
    return "bash" if program in _SHELLS else {"python": "python", "node": "javascript"}.get(program)


def _read_files(program: str, words: list[str], line: int, facts: Facts) -> None:
    if program in _OPEN_NO_FILE:
        return
    operands = [
        word.partition("=")[2] if word.startswith(("-", "if=", "of=")) else word
        for before, word in pairwise(words)
        if before not in _BEFORE_A_PATTERN
    ]
    operands = [word for word in operands if word]
    for operand in [words[0], *operands[program in _FIRST_IS_A_PATTERN :]]:
        facts.path(line, operand)
    if program in ("fallocate", "truncate", "dd") or (program == "head" and "-c" in words):
        size = 1
        for match in filter(None, map(_SIZE.fullmatch, words[1:])):
            size *= int(match[1]) << 10 * " KMGT".index(match[2].upper() or " ")
        facts.size(line, size)
