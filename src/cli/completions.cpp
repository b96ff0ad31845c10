// Completion for shells. A shell's script only asks the program what may come next, so it never
// falls behind the table of commands.

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "formats/writer.h"

namespace tensorgraft::cli {
namespace {

struct Shell {
  std::string_view name;
  std::string_view script;
};

// Where there is no candidate, each offers files.
constexpr std::array<Shell, 3> shells{{
    {"bash", R"sh(_tensorgraft() {
  local line word words=()
  # bash also breaks words at : and =, and those pieces belong together.
  local rest=${COMP_LINE:0:COMP_POINT} i
  for ((i = 0; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    ((i == COMP_CWORD)) && word=${rest#"${rest%%[![:space:]]*}"}
    if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then words+=("$word"); else words[-1]+=$word; fi
    rest=${rest#*"$word"}
  done
  COMPREPLY=()
  while IFS= read -r line; do
    word=${line%%$'\t'*}
    COMPREPLY+=("${word:${#words[-1]}-${#2}}")
  done < <(printf '%s\0' "${words[@]:1}" | "${1/#\~/$HOME}" completions --candidates 2>/dev/null)
}
complete -o default -F _tensorgraft tensorgraft
)sh"},
    {"zsh", R"sh(#compdef tensorgraft
_tensorgraft() {
  local -a found
  found=(${(f)"$(printf '%s\0' "${(@)words[2,CURRENT]}" |
    ${~words[1]} completions --candidates 2>/dev/null)"})
  found=("${(@)${(@)found//:/\\:}/$'\t'/:}")
  if (($#found)); then _describe tensorgraft found; else _files; fi
}
if [[ $funcstack[1] == _tensorgraft ]]; then _tensorgraft; else compdef _tensorgraft tensorgraft; fi
)sh"},
    {"fish", R"sh(function __tensorgraft_candidates
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    printf '%s\0' $words[2..] "$current" | $words[1] completions --candidates 2>/dev/null |
        string match -r '.+'
end
complete -c tensorgraft -f -n '__tensorgraft_candidates >/dev/null' -a '(__tensorgraft_candidates)'
)sh"},
}};

struct Offer {
  std::string word;
  std::string_view help{};
};

/// For a value or an operand, by what help calls it.
std::vector<Offer> choices_for(std::string_view value) {
  std::vector<Offer> choices;
  if (value == "FORMAT") {
    for (const FormatWriter& writer : format_writers())
      choices.push_back({std::string(writer.name)});
  } else if (value.ends_with("DTYPE")) {
    for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32, DType::float64,
                              DType::float8_e4m3fn, DType::float8_e5m2}) {
      choices.push_back({std::string(name_of(dtype))});
    }
  } else if (contains(value, "|")) {
    if (value.starts_with('[')) value = value.substr(1, value.size() - 2);
    for (const std::string_view choice : split(value, '|')) {
      if (lowercase(choice) == choice) choices.push_back({std::string(choice)});
    }
  }
  return choices;
}

const Flag* flag_named(const Command& command, std::string_view word) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (word == formatted("--{}", flag.name) || word == std::string{'-', flag.letter})
        return &flag;
    }
  }
  return nullptr;
}

/// `words` follow the command's name, and end with the one being typed.
std::vector<Offer> arguments_of(const Command& command, std::span<const std::string_view> words) {
  std::span<const std::string_view> due;
  std::size_t operands = 0;
  bool flags_ended = false;
  for (const std::string_view word : words.first(words.size() - 1)) {
    if (!due.empty()) {
      due = due.subspan(1);
    } else if (flags_ended || !word.starts_with('-')) {
      ++operands;
    } else if (const Flag* flag = flag_named(command, word.substr(0, word.find('=')))) {
      due = flag->values;
      if (contains(word, "=") && !due.empty()) due = due.subspan(1);
    } else {
      flags_ended = word == "--";
    }
  }
  const std::string_view typed = words.back();
  if (!due.empty()) return choices_for(due.front());
  if (flags_ended || !typed.starts_with('-')) {
    return choices_for(operands < command.operands.size() ? command.operands[operands] : "");
  }
  const std::string_view name = typed.substr(0, typed.find('='));
  if (const Flag* flag = flag_named(command, name);
      flag && name != typed && !flag->values.empty()) {
    std::vector<Offer> choices = choices_for(flag->values.front());
    for (Offer& choice : choices) choice.word = formatted("{}={}", name, choice.word);
    return choices;
  }
  std::vector<Offer> flags{{"--help", "Explain this command"}};
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) flags.push_back({formatted("--{}", flag.name), flag.help});
  }
  return flags;
}

std::vector<Offer> candidates_in(std::span<const Command> among,
                                 std::span<const std::string_view> words) {
  std::vector<Offer> names;
  for (const Command& command : among) {
    const std::string_view name = last_segment(command.name, ' ');
    if (words.size() == 1) {
      names.push_back({std::string(name), command.summary});
    } else if (name == words.front()) {
      return command.subcommands.empty() ? arguments_of(command, words.subspan(1))
                                         : candidates_in(command.subcommands, words.subspan(1));
    }
  }
  return names;
}

std::string candidates() {
  std::string input;
  for (int c = 0; (c = std::getchar()) != EOF;) input += static_cast<char>(c);
  if (input.ends_with('\0')) input.pop_back();
  std::vector<std::string_view> words = split(input, '\0');
  if (words.empty()) words.emplace_back();
  std::string lines;
  for (const auto& [word, help] : candidates_in(commands(), words)) {
    if (word.starts_with(words.back())) lines += formatted("{}\t{}\n", word, help);
  }
  return lines;
}

ExitCode completions(const Arguments& arguments) {
  if (arguments.has("candidates")) {
    print_result(candidates());
    return exit_done;
  }
  const std::string name = arguments.operands.empty() ? "" : arguments.operands[0];
  const auto* shell = std::ranges::find(shells, name, &Shell::name);
  if (shell == shells.end()) throw invalid_argument("name the shell: bash, zsh or fish");
  print_result(shell->script);
  return exit_done;
}

}  // namespace

Command completions_command() {
  return {
      "completions",
      "Print the script that completes commands and flags in a shell",
      {"[bash|zsh|fish]"},
      {{"For the scripts",
        {{"candidates", {}, "Complete the last of the words on stdin, which each end in NUL"}}}},
      "source <(tensorgraft completions bash)",
      completions};
}

}  // namespace tensorgraft::cli
