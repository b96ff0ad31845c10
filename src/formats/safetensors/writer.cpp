#include <algorithm>

#include "base/errors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "checkpoint/record.h"
#include "formats/model_folder.h"
#include "formats/safetensors/safetensors.h"

namespace tensorgraft::safetensors {
namespace {

const StoredDType* find_dtype(DType dtype) {
  const auto found = std::ranges::find(stored_dtypes(), dtype, &StoredDType::dtype);
  return found == stored_dtypes().end() ? nullptr : &*found;
}

bool holds(DType dtype) { return find_dtype(dtype) != nullptr; }

void check_name(const std::string& name) {
  if (name == metadata_key || !is_utf8(name)) {
    throw invalid_argument("safetensors cannot hold this name. Rename it with --move or --sub")
        .in_tensor(name);
  }
}

std::map<std::string, std::string> metadata_of(const Checkpoint& checkpoint,
                                               const model_folder::FileContext& context) {
  std::map<std::string, std::string> metadata = checkpoint.traits().metadata;
  std::string record = record_of(context.recorded, context.settings);
  // Older versions of transformers refuse metadata without a format.
  const bool stays_bare = checkpoint.traits().format == format_name && record.empty();
  if (context.in_folder || (metadata.empty() && !stays_bare)) metadata.emplace("format", "pt");
  if (!record.empty()) metadata[std::string(record_name)] = std::move(record);
  for (const Entry& entry : checkpoint.all_entries()) {
    if (entry.implied) metadata[entry.name] = checkpoint.tied_to(entry).front()->name;
  }
  for (const auto& [key, value] : metadata) {
    if (!is_utf8(key) || !is_utf8(value)) {
      throw invalid_argument("the metadata {} is not UTF-8", in_quotes(key));
    }
  }
  return metadata;
}

/// A file system clones only whole blocks. So a large file that comes from another gets a header
/// that leaves its largest tensor, and those around it, at the same place within a block.
std::size_t padding_to_clone(std::span<const Entry* const> entries, std::size_t header_bytes) {
  constexpr std::uint64_t block_bytes = 4096;
  constexpr std::uint64_t worthwhile_bytes = 64 << 20;
  std::uint64_t offset = sizeof(std::uint64_t) + header_bytes;
  std::uint64_t largest = 0;
  std::uint64_t padding = 0;
  for (const Entry* entry : entries) {
    const Extent* run = entry->tensor.impl().run();
    if (run != nullptr && run->range.size > largest) {
      largest = run->range.size;
      padding = (run->range.offset - offset) % block_bytes;
    }
    offset += entry->tensor.bytes();
  }
  const bool fits = padding % 8 == 0 && header_bytes + padding <= header_limit;
  return fits && offset >= worthwhile_bytes ? padding : 0;
}

std::string header_of(std::span<const Entry* const> entries,
                      const std::map<std::string, std::string>& metadata) {
  JsonWriter json(0);
  json.begin_object();
  if (!metadata.empty()) {
    json.key(metadata_key).begin_object();
    for (const auto& [key, value] : metadata) json.key(key).string(value);
    json.end();
  }
  std::uint64_t end = 0;
  for (const Entry* entry : entries) {
    check_name(entry->name);
    json.key(entry->name).begin_object();
    json.key("dtype").string(find_dtype(entry->tensor.dtype())->name);
    json.key("shape").integers(entry->tensor.shape());
    json.key("data_offsets").begin_array().integer(end);
    end += entry->tensor.bytes();
    json.integer(end).end().end();
  }
  std::string header = json.end().finish();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  if (header.size() > header_limit) {
    throw limit_exceeded(
        "the header for {} would take {} bytes, and the safetensors library reads "
        "at most {}. Spread them over several files with a smaller --shard-size",
        counted(entries.size(), "tensor"), header.size(), header_limit);
  }
  return header;
}

Segments lay_out(const Checkpoint& checkpoint, const model_folder::FileContext& context) {
  std::vector<const Entry*> entries;
  for (const Entry& entry : checkpoint.entries()) entries.push_back(&entry);
  // Wide cells first keeps every tensor aligned. Within a width the order stays.
  std::ranges::stable_sort(entries, std::greater(), [](const Entry* entry) {
    const auto width = static_cast<unsigned>(info(entry->tensor.dtype()).cell_bytes);
    return std::countr_zero(width);
  });
  std::string header = header_of(entries, metadata_of(checkpoint, context));
  if (checkpoint.traits().format == format_name) {
    header.append(padding_to_clone(entries, header.size()), ' ');
  }
  Segments segments;
  segments.reserve(entries.size() + 2);
  segments.add_literal(encoded<std::uint64_t>(header.size()));
  segments.add_literal(std::move(header));
  for (const Entry* entry : entries) segments.add_tensor(entry->tensor, entry->name);
  return segments;
}

WritePlan plan(const Checkpoint& checkpoint, const Destination& destination,
               const SaveOptions& options) {
  return model_folder::plan_files(checkpoint, destination, options,
                                  model_folder::Container::safetensors, lay_out);
}

}  // namespace

FormatWriter writer() {
  return {.name = format_name,
          .extensions = {".safetensors"},
          .holds = holds,
          .holds_metadata = true,
          .destination = model_folder::file_or_folder,
          .plan = plan};
}

}  // namespace tensorgraft::safetensors
