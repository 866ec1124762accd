#compdef agentbox
# Options are read from the subcommand's own --help.
local -a subcommand=($words[2])
[[ $words[2] == policy ]] && subcommand+=(show)
[[ $words[2] == audit && $words[3] == (verify|show|replay|review|respond|report) ]] && subcommand+=($words[3])
if ((CURRENT == 2)); then
    compadd -- run exec shell batch policy doctor verify audit --help --version
elif [[ $PREFIX == -* && $words[2] == (run|exec|shell|batch|policy|doctor|verify|audit) ]]; then
    compadd -- $($words[1] $subcommand --help | grep -oE -- '--[a-z][a-z-]+')
else
    case $words[CURRENT-1] in
        policy) compadd show ;;
        audit) compadd verify show replay review respond report ;;
        --preset) compadd default strict large ;;
        --isolation) compadd container process ;;
        -l | --language) compadd python bash javascript c cpp go java rust ;;
        *) _files ;;
    esac
fi
