#include "render/report/page.h"

#include "base/box.h"
#include "base/text.h"
#include "checkpoint/lookup.h"
#include "render/totals.h"

namespace tensorgraft::report {

JsonWriter begin_data(const Checkpoint& checkpoint) {
  const Traits& traits = checkpoint.traits();
  JsonWriter json(0);
  json.begin_object().key("path").string(printable(traits.path));
  json.key("format").string(traits.description).key("separator").string({&traits.separator, 1});
  return json;
}

void begin_row(JsonWriter& json, const Checkpoint& checkpoint, const Entry& entry) {
  const Totals totals = Totals::of(entry, repeats_a_tie(checkpoint, entry));
  json.begin_array().string(printable(entry.name)).string(name_of(entry.tensor.dtype()));
  json.string(to_string(entry.tensor.shape())).integer(totals.parameters).integer(totals.bytes);
  json.string(remarks_on(checkpoint, entry));
}

std::string page_with(std::string_view data) {
  constexpr std::string_view mark = "@data@";
  const std::size_t at = page.find(mark);
  std::string html(page.substr(0, at));
  for (const char c : data) {
    // Escape "<", so that no tensor name can close the script element that holds the data.
    c == '<' ? html += "\\u003c" : html += c;
  }
  return html += page.substr(at + mark.size());
}

bool is_free_or_starts_with(const Path& path, std::string_view start) {
  if (!path.is_file()) return !path.exists();
  const SourcePtr file = path.open();
  const std::uint64_t size = std::min<std::uint64_t>(file->size(), start.size());
  return size == 0 || file->read_string(0, size) == start;
}

}  // namespace tensorgraft::report
