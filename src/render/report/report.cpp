#include "render/report/report.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/format.h"
#include "base/names.h"
#include "base/text.h"
#include "kernels/summary.h"
#include "output/document.h"
#include "render/report/page.h"
#include "tensor/stripes.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

using Results = std::vector<std::optional<Statistics>>;

/// Each tensor's histogram as one base-36 digit for each bin, scaled to the fullest bin. Empty for
/// a tensor without finite values.
std::vector<std::string> histograms_of(const std::vector<Tensor>& tensors, const Results& results,
                                       const JobOptions& job) {
  std::vector<Operands> operands;
  std::vector<std::pair<std::size_t, Statistics>> ranges;
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::optional<Statistics>& found = results[i];
    if (!found || std::isnan(found->min)) continue;
    operands.push_back({&tensors[i].impl()});
    ranges.emplace_back(i, *found);
    bytes += tensors[i].bytes();
  }
  Engine engine(job, bytes);
  const std::vector<Histogram> histograms = reduce<Histogram>(
      operands, engine, [&](Histogram& total, std::size_t i, Bytes values, Bytes) {
        total.add(operands[i].first->dtype(), values, ranges[i].second.min, ranges[i].second.max);
      });
  engine.verify();

  constexpr std::string_view digits = "0123456789abcdefghijklmnopqrstuvwxyz";
  std::vector<std::string> drawn(tensors.size());
  for (std::size_t i = 0; i < histograms.size(); ++i) {
    const std::uint64_t most = std::max<std::uint64_t>(std::ranges::max(histograms[i].counts), 1);
    for (const std::uint64_t count : histograms[i].counts) {
      // Rounded up, so that a lone outlier shows.
      drawn[ranges[i].first] += digits[((count * (digits.size() - 1)) + most - 1) / most];
    }
  }
  return drawn;
}

void write_brief(JsonWriter& json, double value) {
  std::isfinite(value) ? json.literal(formatted("{:.6g}", value)) : json.real(value);
}

void write_tensors(JsonWriter& json, const Checkpoint& checkpoint, const JobOptions& job) {
  std::vector<const Entry*> entries;
  for (const Entry& entry : checkpoint.entries()) entries.push_back(&entry);
  std::ranges::sort(entries, natural_less, &Entry::name);
  std::vector<Tensor> tensors;
  for (const Entry* entry : entries) tensors.push_back(entry->tensor);
  const Results results = statistics(tensors, job);
  const std::vector<std::string> histograms = histograms_of(tensors, results, job);

  json.key("tensors").begin_array();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    report::begin_row(json, checkpoint, *entries[i]);
    if (const std::optional<Statistics>& found = results[i]) {
      for (const double value : {found->min, found->max, found->mean, found->std})
        write_brief(json, value);
      json.integer(found->nan).integer(found->inf).integer(found->zeros).string(histograms[i]);
    }
    json.end();
  }
  json.end();
}

void write_comparison(JsonWriter& json, const Diff& diff) {
  json.key("changes").begin_array();
  const auto add = [&](const std::string& name, const std::string& what) -> JsonWriter& {
    return json.begin_array().string(printable(name)).string(what);
  };
  for (const auto& [name, what, measure] : diff.changed) {
    add(name, what);
    if (measure) {
      write_brief(json, measure->relative);
      write_brief(json, measure->largest);
    }
    json.end();
  }
  for (const auto& [from, to] : diff.renamed) add(from, "renamed to " + printable(to)).end();
  for (const std::string& name : diff.only_a) add(name, "not in the other").end();
  json.end().key("onlyOther").begin_array();
  for (const std::string& name : diff.only_b) json.string(printable(name));
  json.end();
}

}  // namespace

std::string render_report(const Checkpoint& checkpoint, const std::optional<Checkpoint>& other,
                          const JobOptions& job) {
  JsonWriter json = report::begin_data(checkpoint);
  write_tensors(json, checkpoint, job);
  if (other) {
    json.key("other").string(printable(other->traits().path));
    write_comparison(json, diff(checkpoint, *other, {.job = job}));
  }
  return report::page_with(json.end().finish());
}

void save_report(const Checkpoint& checkpoint, const std::optional<Checkpoint>& other,
                 const Path& path, bool force, bool sync, const JobOptions& job) {
  const bool is_named_as_page = path.name().ends_with(".html") || path.name().ends_with(".htm");
  if (path.is_file() && !is_named_as_page &&
      !report::is_free_or_starts_with(path, "<!doctype html>")) {
    throw already_exists(
        "this file is no HTML page, so it is never replaced. Give the page another name")
        .in_file(path.text());
  }
  write_document(path, force, sync, [&] { return render_report(checkpoint, other, job); });
}

}  // namespace tensorgraft
