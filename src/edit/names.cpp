// The edits that change names.

#include "base/names.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/patterns/pattern.h"
#include "base/text.h"
#include "checkpoint/naming.h"
#include "edit/substitution.h"
#include "edit/verbs.h"
#include "edit/wrappers.h"

namespace tensorgraft::edits {
namespace {

using NewName = std::optional<std::string>;

/// People often type a node with its separator.
std::string_view without_final_separator(std::string_view text, char separator) {
  return text.ends_with(separator) ? text.substr(0, text.size() - 1) : text;
}

void replace_prefix(Editor& editor, const std::string& old_prefix, const std::string& new_prefix) {
  const std::size_t matched = editor.rename([&](std::string_view name) -> NewName {
    if (!name.starts_with(old_prefix)) return std::nullopt;
    return new_prefix + std::string(name.substr(old_prefix.size()));
  });
  editor.require_match(matched, old_prefix);
}

}  // namespace

void root(const EditCall& call) {
  Editor& editor = call.editor;
  const std::string_view node = without_final_separator(call.arguments[0], editor.separator());
  const auto inside = [&](std::string_view name) { return below(name, node, editor.separator()); };
  editor.require_match(
      std::ranges::count_if(editor.entries(),
                            [&](const Entry& entry) { return inside(entry.name).has_value(); }),
      node);
  editor.change_extras([&](const Extras& extras) { return extras.rooted(editor.entries(), node); });
  editor.drop([&](const Entry& entry) { return !inside(entry.name); });
  editor.rename([&](std::string_view name) { return NewName(inside(name)); });
}

void rename_prefix(const EditCall& call) {
  replace_prefix(call.editor, call.arguments[0], call.arguments[1]);
}

void strip_prefix(const EditCall& call) { replace_prefix(call.editor, call.arguments[0], ""); }

void unwrap(const EditCall& call) {
  const char separator = call.editor.separator();
  const std::size_t matched =
      call.editor.rename([&](std::string_view name) { return unwrapped(name, separator); });
  if (matched == 0) call.editor.traits().notes.emplace_back("--unwrap found no wrapper to remove");
}

void move(const EditCall& call) {
  const char separator = call.editor.separator();
  const std::string_view from = without_final_separator(call.arguments[0], separator);
  const std::string_view to = without_final_separator(call.arguments[1], separator);
  call.editor.change_extras(
      [&](const Extras& extras) { return extras.moved(call.editor.entries(), from, to); });
  const std::size_t matched = call.editor.rename([&](std::string_view name) -> NewName {
    if (name == call.arguments[0]) return call.arguments[1];
    const std::optional<std::string_view> rest = from.empty() ? name : below(name, from, separator);
    return rest ? child_of(to, *rest, separator) : NewName();
  });
  call.editor.require_match(matched, from);
}

void sub(const EditCall& call) {
  const Substitution substitution(call.arguments[0], call.arguments[1]);
  call.editor.require_match(
      call.editor.rename([&](std::string_view name) { return substitution.apply(name); }),
      call.arguments[0]);
}

void rename(const EditCall& call) {
  Pattern pattern(call.arguments[0]);
  const Template result(call.arguments[1], pattern, Template::Kind::one_to_one);
  // A slot that matches along with its variable is left to follow it.
  std::set<std::string, std::less<>> followers;
  for (const Entry& entry : call.editor.entries()) {
    const std::string& leader = leader_of(entry);
    if (!leader.empty() && pattern.matches(entry.name) && pattern.matches(leader) &&
        companion_name(entry.name, leader, leader)) {
      followers.insert(entry.name);
    }
  }
  const auto new_name = [&](std::string_view name) {
    return pattern.matches(name) && !followers.contains(name) ? NewName(result.name()) : NewName();
  };
  call.editor.require_match(call.editor.rename(new_name, Follow::at_once), pattern.example());
}

}  // namespace tensorgraft::edits
