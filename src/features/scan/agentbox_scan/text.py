"""Any other language, and code that could not be parsed: rules on its text, outside comments and strings."""

from __future__ import annotations

import re

from .facts import Facts

_LITERAL = re.compile(
    r"//[^\n]*|/\*(?:[^*]|\*(?!/))*(?:\*/)?|\#(?!\s*(?:include|define)|\[)[^\n]*"
    r"""|"((?:[^"\\\n]|\\.)*)"?|'((?:[^'\\\n]|\\.)*)'"""
)
_RULES = {
    "network": re.compile(
        r"\b(?:socket|getaddrinfo|gethostbyname|curl_easy_init|urlopen|fetch)(?=\s*\()|\b(?:net\.Dial\w*|http\.(?:Get|Post|Head|NewRequest)|TcpStream|UdpSocket|HttpClient|HttpURLConnection|java\.net\.(?:Socket|URL)\b|new\s+(?:Socket|URL)\b|Net::HTTP|requests\.(?:get|post))"
    ),
    "subprocess": re.compile(
        r"\b(?:system|popen|exec[lv]p?e?|posix_spawnp?|fork)(?=\s*\()|\b(?:exec\.Command|Command::new|ProcessBuilder|getRuntime\(\)\.exec|subprocess\.\w+)"
    ),
}
_OPENS = re.compile(
    r"(?:open\w*|Open\w*|File\w*|Paths?\.\w+|Read\w+|Write\w+|read_\w+|\w*fstream\b\s*\w*|remove\w*|unlink|mkdir)\s*[({]\s*$"
)
_RUNS = re.compile(r"\b(?:system|popen|exec)\s*\(\s*$")
_NAMED = re.compile(r"(\w+)(?:\[\])?\s*(?::\s*&?\w+\s*)?:?=\s*$")
_ENDLESS = re.compile(r"\bwhile\s*\(\s*(?:1|true)\s*\)|\bfor\s*\(\s*;\s*;\s*\)|\b(?:for|loop)\s*\{")
_WAY_OUT = re.compile(r"\b(?:break|return|goto|throw|exit|Exit|panic)\b")


def _body(code: str, start: int) -> str:
    depth = 0
    for at in range(start, min(len(code), start + 20_000)):
        depth += (code[at] == "{") - (code[at] == "}")
        if depth <= 0 and code[at] in ";}":
            return code[start:at]
    return "break"  # Too long to tell.


def read(source: str, facts: Facts) -> None:
    parts = []
    end, line = 0, 1
    for match in _LITERAL.finditer(source):
        before = source[end : match.start()]
        line += before.count("\n")
        if value := match[1] or match[2]:
            facts.string(line, value)
            if _OPENS.search(before[-80:]):
                facts.path(line, value)
            elif _RUNS.search(before[-80:]):
                facts.nested(line, value, "bash")
            elif name := _NAMED.search(before[-80:]):
                facts.assignment(line, name[1], value)
        parts += [before, " " + "\n" * match[0].count("\n")]
        end, line = match.end(), line + match[0].count("\n")
    code = "".join([*parts, source[end:]])

    for number, text in enumerate(code.split("\n"), 1):
        for kind, rule in _RULES.items():
            for match in rule.finditer(text):
                facts.add(kind, number, match[0])
    for match in _ENDLESS.finditer(code):
        if (
            not _WAY_OUT.search(body := _body(code, match.start() if match[0].endswith("{") else match.end()))
            and body.strip()
        ):
            facts.add(
                "fork" if "fork" in body else "loop",
                code.count("\n", 0, match.start()) + 1,
                match[0].rstrip("{ "),
            )
