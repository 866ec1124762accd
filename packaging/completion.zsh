#compdef agentbox
# Options are read from the subcommand's own --help.
local -a subcommand=($words[2])
[[ $words[2] == policy ]] && subcommand+=(show)
if ((CURRENT == 2)); then
    compadd -- run exec batch policy doctor --help --version
elif [[ $PREFIX == -* && $words[2] == (run|exec|batch|policy|doctor) ]]; then
    compadd -- $($words[1] $subcommand --help | grep -oE -- '--[a-z][a-z-]+')
else
    case $words[CURRENT-1] in
        policy) compadd show ;;
        --preset) compadd default strict large ;;
        --isolation) compadd container process ;;
        -l | --language) compadd python bash javascript c cpp go java rust ;;
        *) _files ;;
    esac
fi
