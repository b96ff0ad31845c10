#include <set>

#include "base/box.h"
#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/describe.h"
#include "checkpoint/lookup.h"
#include "checkpoint/record.h"
#include "checkpoint/settings.h"
#include "render/html.h"
#include "render/notebook.h"
#include "render/totals.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft {
namespace {

struct Listing {
  Listing(const Checkpoint& listed, const ListOptions& options) : checkpoint(listed) {
    require_matches(checkpoint, options.globs, "the pattern");
    std::set<std::uint32_t> ties;
    std::vector<Tensor> tensors;
    for (const Entry& entry : checkpoint.entries()) {
      if (!options.globs.empty() && first_match(options.globs, entry) == nullptr) continue;
      entries.push_back(&entry);
      if (options.sha256) tensors.push_back(entry.tensor);
      const Totals own = Totals::of(entry, entry.tie != 0 && !ties.insert(entry.tie).second);
      all += own;
      if (is_optimizer_state(entry)) optimizer += own;
    }
    if (options.sha256) digests = sha256(tensors, options.job);
  }

  const Checkpoint& checkpoint;
  std::vector<const Entry*> entries;
  /// Empty unless asked for.
  std::vector<std::string> digests;
  Totals all;
  Totals optimizer;
};

void write_partitions(JsonWriter& json, const Entry& entry) {
  json.key("partitions").begin_array();
  for (const Partition& partition : entry.partitions) {
    json.begin_object().key("start").integers(partition.box.start);
    json.key("shape").integers(partition.box.size);
    Shape whole_axes;
    for (std::int64_t axis = 0; axis < std::ssize(partition.box.size); ++axis) {
      if ((partition.whole_axes >> axis & 1) != 0) whole_axes.push_back(axis);
    }
    if (!whole_axes.empty()) json.key("whole_axes").integers(whole_axes);
    json.end();
  }
  json.end();
}

void write_tie(JsonWriter& json, const Checkpoint& checkpoint, const Entry& entry) {
  const std::span<const Entry* const> group = checkpoint.tied_to(entry);
  json.key("tie");
  if (group.empty()) {
    json.null();
    return;
  }
  json.string(group.front()->name);
  if (group.front() != &entry || !group.back()->implied) return;
  json.key("implied_names").begin_array();
  for (const Entry* tied : group) {
    if (tied->implied) json.string(tied->name);
  }
  json.end();
}

std::string listing_json(const Listing& listing) {
  const Traits& traits = listing.checkpoint.traits();
  JsonWriter json;
  json.begin_object().key("version").integer(spec_version);
  json.key("format").string(traits.format).key("separator").string({&traits.separator, 1});
  json.key("parameters").integer(listing.all.parameters).key("bytes").integer(listing.all.bytes);
  json.key("metadata").begin_object();
  for (const auto& [key, value] : traits.metadata) json.key(key).string(value);
  json.end();
  if (traits.settings) write_settings(json.key("settings"), *traits.settings);
  json.key("tensors").begin_array();
  for (std::size_t i = 0; i < listing.entries.size(); ++i) {
    const Entry& entry = *listing.entries[i];
    json.begin_object().key("name").string(entry.name);
    json.key("dtype")
        .string(name_of(entry.tensor.dtype()))
        .key("shape")
        .integers(entry.tensor.shape());
    write_facts(json.key("bytes").integer(entry.tensor.bytes()), entry);
    write_partitions(json, entry);
    write_tie(json, listing.checkpoint, entry);
    json.key("sha256");
    listing.digests.empty() || listing.digests[i].empty() ? json.null()
                                                          : json.string(listing.digests[i]);
    json.end();
  }
  return json.end().end().finish();
}

std::string summary_of(const Listing& listing) {
  std::string summary =
      formatted("{}, {}, {}", counted(listing.all.tensors, "tensor"),
                counted(listing.all.parameters, "parameter"), human_bytes(listing.all.bytes));
  if (listing.optimizer.tensors > 0) {
    summary += formatted(", of which {} is optimizer state", human_bytes(listing.optimizer.bytes));
  }
  const std::string& description = listing.checkpoint.traits().description;
  if (!description.empty()) summary += formatted(" ({})", description);
  return summary;
}

std::string listing_text(const Listing& listing, bool colored) {
  Columns columns(
      {{}, {false, Color::dim}, {}, {true}, {false, Color::dim}, {false, Color::yellow}});
  for (std::size_t i = 0; i < listing.entries.size(); ++i) {
    const Entry& entry = *listing.entries[i];
    columns.add({printable(entry.name), std::string(name_of(entry.tensor.dtype())),
                 to_string(entry.tensor.shape()), human_bytes(entry.tensor.bytes()),
                 listing.digests.empty() ? "" : listing.digests[i],
                 remarks_on(listing.checkpoint, entry)});
  }
  return columns.render(colored) + painted(summary_of(listing), Color::bold, colored) + "\n";
}

}  // namespace

std::string render_list(const Checkpoint& checkpoint, Rendering rendering,
                        const ListOptions& options) {
  const Checkpoint listed = rendering == Rendering::json ? fully_described(checkpoint) : checkpoint;
  const Listing listing(listed, options);
  return rendering == Rendering::json ? listing_json(listing)
                                      : listing_text(listing, rendering == Rendering::colored_text);
}

std::string notebook_html(const Checkpoint& checkpoint) {
  const Listing listing(checkpoint, {});
  const std::string& path = checkpoint.traits().path;
  HtmlFragment html((path.empty() ? "" : path + ": ") + summary_of(listing));
  html.add_table(
      {{"name"}, {"dtype"}, {"shape"}, {"size", HtmlFragment::Kind::number}, {"remarks"}},
      listing.entries.size(), [&](std::size_t i) {
        const Entry& entry = *listing.entries[i];
        return HtmlFragment::Row{{entry.name, std::string(name_of(entry.tensor.dtype())),
                                  to_string(entry.tensor.shape()),
                                  human_bytes(entry.tensor.bytes()),
                                  remarks_on(checkpoint, entry)}};
      });
  return html.finish();
}

}  // namespace tensorgraft
