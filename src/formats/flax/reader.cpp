#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "formats/flax/flax.h"
#include "formats/flax/original.h"
#include "formats/pytree_msgpack.h"
#include "formats/runs.h"

namespace tensorgraft::flax {
namespace {

bool is_flax_file(const Candidate& candidate) {
  if (!pytree::starts_like_msgpack(candidate.head)) return false;
  // Settings beside a model may be msgpack too. They are short, and have no array: an extension of
  // type 1 or 3 around a list of three.
  return candidate.file->size() > candidate.head.size() || contains(candidate.head, "\x01\x93") ||
         contains(candidate.head, "\x03\x93");
}

/// `flax.training.checkpoints` writes a file for each step.
std::vector<std::string> steps_in(const Path& folder) {
  std::vector<std::string> steps = steps_named_in(folder, file_extension);
  // The newest may be damaged, or a folder of Orbax's, and an older step would be the wrong model.
  const auto is_flax = [&](const std::string& name) {
    return is_flax_file(Candidate(folder.child(name)));
  };
  if (std::ranges::none_of(steps, is_flax)) steps.clear();
  return steps;
}

std::optional<Path> locate(const Candidate& candidate) {
  const bool is_ours = candidate.type == FileType::directory ? !steps_in(candidate.path).empty()
                                                             : is_flax_file(candidate);
  return is_ours ? std::optional(candidate.path) : std::nullopt;
}

Contents open_run(const Path& folder, Damage& damage) {
  const std::vector<std::string> steps = steps_in(folder);
  if (steps.empty()) throw not_found("the directory holds no checkpoint");
  const Path newest = folder.child(steps.back());
  Contents contents = open_file(newest, damage);
  std::vector<std::string>& notes = contents.traits.notes;
  notes.insert(notes.begin(),
               formatted("opened {}, {}", printable(newest.text()), newest_of(steps.size())));
  return contents;
}

Contents open(const Candidate& located, Damage& damage) {
  if (located.type == FileType::directory) return open_run(located.path, damage);
  damage.note_unchecked_values();
  const std::size_t known = damage.errors().size();
  std::vector<pytree::Leaf> leaves = pytree::read_msgpack(located.file, damage);
  if (std::ranges::any_of(
          leaves, [](const auto& leaf) { return pytree::placeholder_in(leaf).has_value(); })) {
    throw invalid_argument(
        "this is a part of an Orbax checkpoint, and lacks its large arrays. Give its folder");
  }
  Contents contents{pytree::entries_of(leaves),
                    {.format = std::string(format_name),
                     .description = "Flax msgpack",
                     .path = located.path.text(),
                     .separator = pytree::separator}};
  if (contents.entries.empty()) throw data_loss("the msgpack file holds no arrays");
  // A copy would keep the damage.
  if (damage.errors().size() == known)
    contents.traits.extras = original_of(located.file, std::move(leaves), contents.entries);
  return contents;
}

}  // namespace

FormatReader reader() { return {.locate = locate, .open = open, .precedence = Precedence::second}; }

}  // namespace tensorgraft::flax
