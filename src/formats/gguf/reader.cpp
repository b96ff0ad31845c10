#include <unordered_set>

#include "base/errors.h"
#include "base/text.h"
#include "checkpoint/extras.h"
#include "checkpoint/settings.h"
#include "formats/gguf/file.h"
#include "formats/gguf/gguf.h"
#include "formats/shards.h"

namespace tensorgraft::gguf {
namespace {

constexpr std::string_view suffix = ".gguf";

/// Why `part` is not part `number` of the split that starts with `first`, and that has the tensors
/// `names` so far. Empty when it may be.
std::string mismatch_of(const GgufFile& part, std::uint64_t number, const GgufFile& first,
                        const std::unordered_set<std::string>& names) {
  const std::uint64_t stated = part.split_number.value_or(number - 1) + 1;
  if (stated != number || part.split_count != first.split_count) {
    return formatted("it is part {} of {}, not {} of {}", stated, part.split_count, number,
                     first.split_count);
  }
  if (part.split_tensors && first.split_tensors && part.split_tensors != first.split_tensors) {
    return formatted("its model has {}, not {}", counted(*part.split_tensors, "tensor"),
                     *first.split_tensors);
  }
  for (const auto& [key, value] : part.metadata) {
    const auto own = first.metadata.find(key);
    if (own != first.metadata.end() && own->second != value)
      return formatted("its {} is {}, not {}", printable(key), in_quotes(value),
                       in_quotes(own->second));
  }
  for (const TensorInfo& listed : part.listing) {
    if (names.contains(listed.name)) return "an earlier part also holds " + in_quotes(listed.name);
  }
  return {};
}

std::optional<ShardName> shard_name_of(const Path& path) {
  const std::string name = path.name();
  if (!name.ends_with(suffix)) return std::nullopt;
  return ShardName::parse(name.substr(0, name.size() - suffix.size()));
}

Path shard_path(const Path& beside, ShardName name, std::uint64_t number) {
  name.number = number;
  return beside.sibling(name.text() += suffix);
}

std::optional<Path> locate(const Candidate& candidate) {
  if (!candidate.head.starts_with(magic)) return std::nullopt;
  const std::optional<ShardName> shard = shard_name_of(candidate.path);
  return shard ? shard_path(candidate.path, *shard, 1) : candidate.path;
}

std::vector<Entry> join_parts(const GgufFile& first, const Path& first_path, Damage& damage) {
  const std::optional<ShardName> shard = shard_name_of(first_path);
  if (!shard) {
    throw not_found("this is one of {} parts, but its name does not lead to the others",
                    first.split_count);
  }
  constexpr std::string_view remedy = "Copy or download all parts from one place";
  if (shard->count != first.split_count) {
    throw data_loss("this part is from another split: it is one of {}, not of {}. {}",
                    first.split_count, shard->count, remedy);
  }
  std::vector<Entry> entries;
  std::unordered_set<std::string> names;
  std::uint64_t joined_parts = 0;
  for (std::uint64_t number = 1; number <= first.split_count; ++number) {
    const Path path = shard_path(first_path, *shard, number);
    try {
      if (!path.is_file()) {
        throw not_found(
            "this shard is missing, and the names of its tensors with it. Copy or download it");
      }
      const GgufFile part = number == 1 ? first : GgufFile(path.open());
      if (const std::string mismatch = mismatch_of(part, number, first, names); !mismatch.empty())
        throw data_loss("this part is from another split: {}. {}", mismatch, remedy);
      for (const TensorInfo& listed : part.listing) names.insert(listed.name);
      part.add_entries(entries, damage);
      ++joined_parts;
    } catch (Error& error) {
      error.in_file(path.text());
      if (!is_damage(error)) throw;
      damage.add(error);
    }
  }
  const std::uint64_t stated = first.split_tensors.value_or(entries.size());
  if (joined_parts == first.split_count && entries.size() != stated) {
    damage.add(data_loss("a part is from another split: together they hold {}, not {}. {}",
                         counted(entries.size(), "tensor"), stated, remedy)
                   .in_file(first_path.text()));
  }
  return entries;
}

Contents open(const Candidate& located, Damage& damage) {
  damage.note_unchecked_values();
  const GgufFile first(located.path.open());
  std::vector<Entry> entries;
  if (first.split_count > 1) {
    entries = join_parts(first, located.path, damage);
  } else {
    first.add_entries(entries, damage);
  }
  return {std::move(entries),
          {.format = "gguf",
           .description = "GGUF",
           .path = located.path.text(),
           .metadata = first.metadata,
           .extras = std::make_shared<UnreadValues>(first.unread_keys),
           .settings = settings_in(first.metadata)}};
}

}  // namespace

FormatReader reader() { return {locate, open}; }

}  // namespace tensorgraft::gguf
