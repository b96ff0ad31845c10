#include "output/fit.h"

#include <map>

#include "base/errors.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "checkpoint/lineage.h"
#include "checkpoint/lookup.h"
#include "checkpoint/partitions.h"
#include "checkpoint/spelling.h"

namespace tensorgraft {
namespace {

template <typename Predicate>
std::vector<std::string> names_where(std::span<const Entry> entries, const Predicate& holds) {
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    if (holds(entry)) names.push_back(entry.name);
  }
  return names;
}

void require_values(const Checkpoint& checkpoint) {
  const auto names = names_where(checkpoint.entries(),
                                 [](const Entry& entry) { return !entry.tensor.has_values(); });
  if (names.empty()) return;
  throw invalid_argument(
      "there are no values to write for {}. A spec, or a tensor on torch's meta device, has only a "
      "dtype and a shape",
      some_of(names))
      .in_file(checkpoint.traits().path);
}

void require_dtypes(const Checkpoint& checkpoint, const FormatWriter& writer) {
  std::map<DType, std::vector<std::string>> refused;
  for (const Entry& entry : checkpoint.entries()) {
    if (!writer.holds(entry.tensor.dtype())) refused[entry.tensor.dtype()].push_back(entry.name);
  }
  if (refused.empty()) return;
  std::string message = formatted("the {} format cannot hold these tensors:", writer.name);
  for (const auto& [dtype, names] : refused) {
    const std::string glob = names.size() == 1 ? shell_word(escape_glob(names[0])) : "GLOB";
    std::string remedy = "--drop " + glob;
    if (is_floating(dtype)) remedy = formatted("--cast {}=float32, or {}", glob, remedy);
    for (const FormatWriter& other : format_writers()) {
      if (other.holds(dtype)) remedy += formatted(", or --to {}", other.name);
    }
    message += formatted("\n  {}: {}. Use {}", name_of(dtype), some_of(names, 5), remedy);
  }
  throw unimplemented("{}", message);
}

/// Decides which tied names get bytes of their own.
void apply_ties(std::vector<Entry>& entries, const FormatWriter& writer, Ties ties) {
  if (ties == Ties::copy) {
    for (Entry& entry : entries) entry.implied = false;
  } else if (ties == Ties::record && !writer.holds_aliases) {
    // As safetensors' save_model does, keep the name that sorts first.
    std::map<std::uint32_t, const Entry*> kept;
    for (const Entry& entry : entries) {
      const Entry*& first = kept[entry.tie];
      if (!entry.implied && (first == nullptr || entry.name < first->name)) first = &entry;
    }
    for (Entry& entry : entries) entry.implied = entry.tie != 0 && kept[entry.tie] != &entry;
  }
}

/// For a format without partitions: puts id `i` of each table that is partitioned by mod in row
/// `i`.
Checkpoint with_tables_in_id_order(const Checkpoint& checkpoint, std::vector<std::string>& notes) {
  const auto is_spread = [](const Entry& entry) {
    return axis_of(entry, 0).mod_parts > 0 && !entry.partitions.empty() &&
           !(entry.lineage && entry.lineage->has_chosen_order);
  };
  const std::vector<std::string> names = names_where(checkpoint.entries(), is_spread);
  if (names.empty()) return checkpoint;
  std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
  share_mod_order(entries);
  for (Entry& entry : entries) {
    if (is_spread(entry)) entry = in_id_order(std::move(entry));
  }
  notes.push_back("these were spread by mod, and are written whole in the order of their ids: " +
                  some_of(names));
  return Checkpoint(std::move(entries), checkpoint.traits());
}

void note_losses(const Checkpoint& checkpoint, const FormatWriter& writer,
                 std::vector<std::string>& notes) {
  const auto partitioned = names_where(
      checkpoint.entries(), [](const Entry& entry) { return !entry.partitions.empty(); });
  if (!partitioned.empty() && !writer.holds_partitions) {
    notes.push_back(
        formatted("{} has no partitions, so these are written whole, part after part: {}",
                  writer.name, some_of(partitioned)));
  }
  const auto copies = names_where(
      checkpoint.entries(), [&](const Entry& entry) { return repeats_a_tie(checkpoint, entry); });
  if (!copies.empty() && !writer.holds_aliases) {
    notes.push_back(
        formatted("{} cannot share storage, so these tied names get a copy each: {}. "
                  "--ties record stores one",
                  writer.name, some_of(copies)));
  }
  if (writer.holds_metadata) return;

  std::vector<std::string> keys;
  for (const auto& [key, value] : checkpoint.traits().metadata) {
    if (key != "format") keys.push_back(key);
  }
  if (!keys.empty()) {
    notes.push_back(formatted("{} holds no metadata; left out: {}", writer.name, some_of(keys)));
  }
}

}  // namespace

Ties parse_ties(std::string_view name) {
  if (name == "copy") return Ties::copy;
  if (name == "record") return Ties::record;
  throw invalid_argument("--ties takes copy or record, not {}", in_quotes(name));
}

Checkpoint fit_to_format(const Checkpoint& checkpoint, const FormatWriter& writer, Ties ties,
                         std::vector<std::string>& notes) {
  const auto foreign = [&](const Entry& entry) {
    return is_bookkeeping(entry) && writer.name != checkpoint.traits().format;
  };
  Checkpoint fitted = checkpoint;
  const std::vector<std::string> left_out = names_where(checkpoint.entries(), foreign);
  if (!left_out.empty() || ties != Ties::as_stored) {
    std::vector<Entry> entries(checkpoint.all_entries().begin(), checkpoint.all_entries().end());
    std::erase_if(entries, foreign);
    apply_ties(entries, writer, ties);
    fitted = Checkpoint(std::move(entries), checkpoint.traits());
  }
  if (!left_out.empty()) {
    notes.push_back(
        formatted("{} is left out: it means nothing in {}", some_of(left_out), writer.name));
  }
  if (!writer.holds_partitions) fitted = with_tables_in_id_order(fitted, notes);
  fitted = with_float4_spelling(fitted, writer.holds);
  require_values(fitted);
  require_dtypes(fitted, writer);
  note_losses(fitted, writer, notes);
  return fitted;
}

}  // namespace tensorgraft
