#include "edit/verbs.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "edit/substitution.h"
#include "tensor/extras.h"
#include "tensor/kinds.h"
#include "tensor/lookup.h"

namespace tensorgraft {
namespace {

using NewName = std::optional<std::string>;

constexpr auto wrappers = std::to_array<std::string_view>({
    "module",                      // DataParallel, DistributedDataParallel, DeepSpeed
    "_orig_mod",                   // torch.compile
    "_fsdp_wrapped_module",        // FSDP
    "_fpw_module",                 // FSDP's flattening
    "_checkpoint_wrapped_module",  // Activation checkpointing
    "_forward_module",             // Lightning
});

void require_match(std::size_t matched, const Draft& draft, std::string_view wanted) {
  if (matched == 0) throw not_found("it matches no tensor").with_hint(draft.hint_for(wanted));
}

/// People often type a node with its separator.
std::string_view node_of(std::string_view text, char separator) {
  return text.ends_with(separator) ? text.substr(0, text.size() - 1) : text;
}

void root(const EditCall& call) {
  Draft& draft = call.draft;
  const std::string_view node = node_of(call.arguments[0], draft.separator());
  const auto inside = [&](std::string_view name) { return below(name, node, draft.separator()); };
  require_match(
      std::ranges::count_if(draft.entries(),
                            [&](const Entry& entry) { return inside(entry.name).has_value(); }),
      draft, node);
  draft.change_extras([&](const Extras& extras) { return extras.rooted(draft.entries(), node); });
  draft.drop([&](const Entry& entry) { return !inside(entry.name); });
  draft.rename([&](std::string_view name) { return NewName(inside(name)); });
}

void replace_prefix(Draft& draft, const std::string& old_prefix, const std::string& new_prefix) {
  const std::size_t matched = draft.rename([&](std::string_view name) -> NewName {
    if (!name.starts_with(old_prefix)) return std::nullopt;
    return new_prefix + std::string(name.substr(old_prefix.size()));
  });
  require_match(matched, draft, old_prefix);
}

void rename_prefix(const EditCall& call) {
  replace_prefix(call.draft, call.arguments[0], call.arguments[1]);
}

void strip_prefix(const EditCall& call) { replace_prefix(call.draft, call.arguments[0], ""); }

void unwrap(const EditCall& call) {
  const char separator = call.draft.separator();
  const std::size_t matched = call.draft.rename([&](std::string_view name) -> NewName {
    std::vector<std::string_view> segments = split(name, separator);
    segments.pop_back();  // The last names the tensor itself.
    std::string unwrapped;
    for (const std::string_view segment : segments) {
      if (std::ranges::count(wrappers, segment) == 0) unwrapped.append(segment) += separator;
    }
    unwrapped += last_segment(name, separator);
    return unwrapped == name ? NewName() : unwrapped;
  });
  if (matched == 0) call.draft.traits().notes.emplace_back("--unwrap found no wrapper to remove");
}

void move(const EditCall& call) {
  const char separator = call.draft.separator();
  const std::string_view from = node_of(call.arguments[0], separator);
  const std::string_view to = node_of(call.arguments[1], separator);
  call.draft.change_extras(
      [&](const Extras& extras) { return extras.moved(call.draft.entries(), from, to); });
  const std::size_t matched = call.draft.rename([&](std::string_view name) -> NewName {
    if (name == call.arguments[0]) return call.arguments[1];
    const std::optional<std::string_view> rest = from.empty() ? name : below(name, from, separator);
    return rest ? child_of(to, *rest, separator) : NewName();
  });
  require_match(matched, call.draft, from);
}

void sub(const EditCall& call) {
  const Substitution substitution(call.arguments[0], call.arguments[1]);
  require_match(call.draft.rename([&](std::string_view name) { return substitution.apply(name); }),
                call.draft, call.arguments[0]);
}

void keep(const EditCall& call) {
  for (const std::string& glob : call.arguments) {
    if (std::ranges::none_of(call.draft.entries(), [&](const Entry& entry) {
          return !is_bookkeeping(entry) && glob_matches(glob, entry.name);
        })) {
      throw not_found("{} matches no tensor", shell_word(glob))
          .with_hint(call.draft.hint_for(glob));
    }
  }
  call.draft.drop(
      [&](const Entry& entry) { return first_match(call.arguments, entry.name) == nullptr; });
}

void drop(const EditCall& call) {
  const std::string& glob = call.arguments[0];
  require_match(call.draft.drop([&](const Entry& entry) { return glob_matches(glob, entry.name); }),
                call.draft, glob);
}

void drop_optimizer(const EditCall& call) {
  const bool had_values = call.draft.change_extras(&Extras::without_optimizer);
  if (call.draft.drop(is_optimizer_state) == 0 && !had_values) {
    call.draft.traits().notes.emplace_back("--drop-optimizer found no optimizer state");
  }
}

void cast_to(const EditCall& call) {
  const std::string_view argument = call.arguments[0];
  const bool bare = !contains(argument, "=");
  const std::string_view glob = parent_of(argument, '=');
  const DType dtype = parse_dtype(last_segment(argument, '='));
  if (!is_floating(dtype)) {
    throw invalid_argument("casts are between floating dtypes, and {} is none", name_of(dtype));
  }
  const std::size_t matched = call.draft.replace([&](const Entry& entry) -> std::optional<Tensor> {
    const bool selected = bare ? entry.role == Role::weight : glob_matches(glob, entry.name);
    if (!selected || !is_floating(entry.tensor.dtype())) return std::nullopt;
    return cast(entry.tensor, dtype, call.overflow);
  });
  if (matched > 0) return;
  if (!bare) throw not_found("it matches no floating tensor").with_hint(call.draft.hint_for(glob));
  call.draft.traits().notes.emplace_back("--cast found no floating weights");
}

}  // namespace

std::span<const Verb> verbs() {
  static const std::vector<Verb> table{
      {{"root", {"NODE"}, "Keep that subtree and make it the root"}, root},
      {{"rename-prefix", {"OLD", "NEW"}, "Replace leading text; an empty OLD adds a prefix"},
       rename_prefix},
      {{"strip-prefix", {"OLD"}, "Cut leading text"}, strip_prefix},
      {{"unwrap", {}, "Remove segments that wrappers add, such as module and _orig_mod"}, unwrap},
      {{"move", {"OLD", "NEW"}, "Move a tensor, or a node with all below it"}, move},
      {{"sub", {"REGEX", "TEXT"}, "Replace every match; \\1 or $1 is a group"}, sub},
      {{keep_verb, {"GLOB"}, "Keep only these tensors; neighbouring keeps add up"}, keep},
      {{"drop", {"GLOB"}, "Remove these tensors"}, drop},
      {{"drop-optimizer", {}, "Remove slots and optimizer counters"}, drop_optimizer},
      {{"cast", {"[GLOB=]DTYPE"}, "Cast floating tensors; without a glob, the weights"}, cast_to},
      {{rules_verb, {"FILE"}, "Apply a file of edits, one a line, without the dashes"}, nullptr},
  };
  return table;
}

}  // namespace tensorgraft
