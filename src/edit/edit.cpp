#include "tensorgraft/edit.h"

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "edit/rules_file.h"
#include "edit/verbs.h"

namespace tensorgraft {
namespace {

const Verb& verb_of(const Edit& edit) {
  Nearest nearest(edit.verb);
  for (const Verb& verb : verbs()) {
    nearest.consider(verb.syntax.verb);
    if (verb.syntax.verb != edit.verb) continue;
    if (verb.syntax.arguments.size() == edit.arguments.size()) return verb;
    std::string usage = edit.verb;
    for (const std::string_view argument : verb.syntax.arguments)
      usage.append(" ").append(argument);
    throw invalid_argument("write it as `{}`: it takes {}, not {}", usage,
                           counted(verb.syntax.arguments.size(), "argument"), edit.arguments.size())
        .in_file(edit.location);
  }
  throw invalid_argument("unknown edit {}", in_quotes(edit.verb))
      .with_hint(nearest.hint())
      .in_file(edit.location);
}

struct EditStep {
  /// Null for the lines `if` and `end` of a rules file.
  const Verb* verb;
  Edit edit;
  /// For an `if`, the position of its `end`.
  std::size_t end = 0;
};

/// Puts the lines of rules files in their place, and joins neighbouring keeps.
void flatten(std::span<const Edit> edits, int depth, std::vector<EditStep>& steps) {
  std::vector<std::size_t> open_blocks;
  for (const Edit& edit : edits) {
    if (depth > 0 && (edit.verb == "if" || edit.verb == "end")) {
      const bool opens = edit.verb == "if";
      if (edit.arguments.size() != (opens ? 1 : 0) || (!opens && open_blocks.empty()))
        throw invalid_argument("write a block as `if NAME`, its edits, and `end`")
            .in_file(edit.location);
      if (opens) {
        open_blocks.push_back(steps.size());
      } else {
        steps[open_blocks.back()].end = steps.size();
        open_blocks.pop_back();
      }
      steps.push_back({nullptr, edit});
      continue;
    }
    const Verb& verb = verb_of(edit);
    if (edit.verb == rules_verb) {
      if (depth == limits::nesting) {
        throw limit_exceeded("the rules file includes itself").in_file(edit.arguments[0]);
      }
      flatten(read_rules(Path(edit.arguments[0])), depth + 1, steps);
    } else if (edit.verb == keep_verb && !steps.empty() && steps.back().verb == &verb) {
      steps.back().edit.arguments.push_back(edit.arguments[0]);
    } else {
      steps.push_back({&verb, edit});
    }
  }
  if (!open_blocks.empty())
    throw invalid_argument("this `if` has no `end`")
        .in_file(steps[open_blocks.back()].edit.location);
}

std::string as_typed(Edit edit) {
  // A path's text has no credentials.
  if (has_path(edit)) edit.arguments[0] = Path(edit.arguments[0]).text();
  std::string text = (edit.location.empty() ? "--" : "") + edit.verb;
  if (edit.verb == keep_verb) return text;
  for (const std::string& argument : edit.arguments) text += " " + shell_word(argument);
  return text;
}

}  // namespace

std::vector<EditSyntax> edit_syntax() {
  std::vector<EditSyntax> all;
  for (const Verb& verb : verbs()) all.push_back(verb.syntax);
  return all;
}

Checkpoint apply_edits(const Checkpoint& checkpoint, std::span<const Edit> edits,
                       Overflow overflow) {
  if (edits.empty()) return checkpoint;
  Editor editor(fully_described(checkpoint));
  std::vector<EditStep> steps;
  flatten(edits, 0, steps);
  for (std::size_t at = 0; at < steps.size(); ++at) {
    const auto& [verb, edit, end] = steps[at];
    if (verb == nullptr) {
      if (end == 0) continue;
      editor.focus(edit.arguments[0]);
      if (std::ranges::count(editor.entries(), edit.arguments[0], &Entry::name) == 0) at = end;
      continue;
    }
    try {
      const EditCall call{editor, edit.arguments, overflow};
      editor.focus(prefix_of(verb->scope, call));
      verb->apply(call);
    } catch (const Error& error) {
      throw Error(error.kind(), as_typed(edit) + ": " + error.what()).in_file(edit.location);
    }
  }
  return editor.finish();
}

}  // namespace tensorgraft
