# shellcheck shell=bash
# Completion for spindrift. Commands, options and choices come from its --help.

_spindrift() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} index words
  for ((index = 2; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
    return
  done

  # Bash ends a word at each colon of a PCI address, and replaces only the last part.
  if [[ ${COMP_LINE:0:COMP_POINT} =~ \ --function\ +([^ ]*)$ ]]; then
    local typed=${BASH_REMATCH[1]}
    mapfile -t COMPREPLY < <(compgen -W "$(ls /sys/bus/pci/devices 2>/dev/null)" -- "$typed")
    if [[ $COMP_WORDBREAKS == *:* ]]; then COMPREPLY=("${COMPREPLY[@]#"${typed%"${typed##*:}"}"}"); fi
    return
  fi

  if ((COMP_CWORD == 1)); then
    words="--help --version $("$1" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p')"
  elif [[ $current == -* ]]; then
    words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]*\).*/\2/p')
  elif [[ $previous == --iface ]]; then
    words=$(ls /sys/class/net)
  elif [[ $previous == --user ]]; then
    words=$(compgen -u)
  else
    words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null |
      awk -v option="$previous" '$1 == option && $2 ~ /^[a-z_|-]+[|][a-z_-]+$/ { gsub(/[|]/, " ", $2); print $2 }')
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _spindrift spindrift
