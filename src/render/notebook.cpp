// The tables of the results whose text lies outside this folder. Each of the others is beside its
// text, with which it shares its sentences.

#include "render/notebook.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "graft/report/report.h"
#include "render/html.h"

namespace tensorgraft {
namespace {

using HtmlRow = HtmlFragment::Row;

void add_audit(HtmlFragment& html, const Audit& audit, std::span<const std::string> conditions) {
  using enum HtmlFragment::Kind;
  html.add_table({{"open check"}, {"why"}, {"tensors"}}, audit.checks.size(), [&](std::size_t i) {
    const Check& check = audit.checks[i];
    return HtmlRow{{check.kind, check.message, some_of(check.tensors)}, Color::red};
  });
  html.add_list({"to settle this, add", code}, audit.suggestions);
  for (const std::string& condition : conditions) html.add_line(condition);

  std::vector<HtmlRow> options;
  for (const Choice& choice : audit.choices) {
    HtmlRow row{{choice.question, some_of(choice.tensors)}, Color::yellow};
    if (choice.options.empty()) options.push_back(row);
    for (const auto& [flags, when] : choice.options) {
      row.cells.insert(row.cells.end(), {joined(flags, " "), when});
      options.push_back(std::exchange(row, {{"", ""}}));
    }
  }
  html.add_table({{"choose"}, {"tensors"}, {"flags", code}, {"right if"}}, options.size(),
                 [&](std::size_t i) { return options[i]; });
}

/// The lower, the earlier in the table.
int urgency_rank(const GraftedTensor* tensor) {
  switch (tensor->status) {
    case GraftStatus::mismatch: return 0;
    case GraftStatus::missing: return 1;
    case GraftStatus::resized: return 2;
    case GraftStatus::kept: return 3;
    case GraftStatus::restored: break;
  }
  return tensor->detail.empty() ? 5 : 4;
}

}  // namespace

std::string notebook_html(const Graft& graft, const Origins& origins,
                          std::span<const std::string> conditions,
                          std::span<const std::string> notes) {
  HtmlFragment html(graft_summary(graft));
  if (!graft.ok()) {
    html.add_line("Not ready to save: " + graft.objection());
    add_audit(html, graft.audit(), conditions);
  }
  const auto stored_as = [&](const std::string& source) {
    const auto edited = origins.find(source);
    if (edited == origins.end() || edited->second.empty()) return source;
    return edited->second.size() == 1 ? edited->second[0] : some_of(edited->second);
  };
  std::vector<const GraftedTensor*> tensors;
  for (const GraftedTensor& tensor : graft.tensors()) tensors.push_back(&tensor);
  std::ranges::stable_sort(tensors, {}, urgency_rank);
  html.add_table({{"tensor"}, {"status"}, {"source"}, {"detail"}}, tensors.size(),
                 [&](std::size_t i) {
                   const GraftedTensor& tensor = *tensors[i];
                   return HtmlRow{{tensor.name, std::string(name_of(tensor.status)),
                                   tensor.source ? stored_as(*tensor.source) : "", tensor.detail},
                                  color_of(tensor.status)};
                 });
  html.add_table({{"unused in the source"}, {"made from"}}, graft.unused().size(),
                 [&](std::size_t i) {
                   const std::string& name = graft.unused()[i];
                   return HtmlRow{{name, stored_as(name) == name ? "" : stored_as(name)}};
                 });
  html.add_list({"left out"}, graft.left_out());
  html.add_list({"note"}, notes);
  return html.finish();
}

std::string notebook_html(const Match& match) {
  HtmlFragment html(match.summary());
  html.add_table({{"warning"}}, match.warnings().size(),
                 [&](std::size_t i) { return HtmlRow{{match.warnings()[i]}, Color::yellow}; });
  html.add_table({{"without a sure source"}}, match.unmatched().size(),
                 [&](std::size_t i) { return HtmlRow{{match.unmatched()[i]}, Color::red}; });
  html.add_table({{"undecided"}, {"candidate"}, {"doubt"}, {"right if"}}, match.candidates().size(),
                 [&](std::size_t i) {
                   const MatchCandidate& candidate = match.candidates()[i];
                   return HtmlRow{{some_of(candidate.targets), some_of(candidate.sources),
                                   candidate.doubt, candidate.when}};
                 });
  std::vector<MatchedPair> pairs = match.pairs();
  std::ranges::stable_partition(pairs, [](const MatchedPair& pair) {
    return pair.op != MatchOp::copy || pair.sources[0] != pair.target;
  });
  html.add_table({{"target"}, {"source"}, {"op"}, {"evidence"}}, pairs.size(), [&](std::size_t i) {
    const MatchedPair& pair = pairs[i];
    return HtmlRow{{pair.target, pair.sources.size() == 1 ? pair.sources[0] : some_of(pair.sources),
                    std::string(name_of(pair.op)), pair.evidence}};
  });
  html.add_list({"unused in the source"}, match.unused());
  return html.finish();
}

std::string notebook_html(std::vector<NamedStatistics> statistics) {
  const auto is_flagged = [](const NamedStatistics& row) {
    return row.second.nan + row.second.inf > 0;
  };
  const std::size_t flagged =
      statistics.size() - std::ranges::stable_partition(statistics, is_flagged).size();
  HtmlFragment html(formatted("{}; {} with NaN or Inf", counted(statistics.size(), "tensor"),
                              with_commas(flagged)));
  std::vector<HtmlFragment::Column> columns{{"name"}};
  for (const char* heading : {"min", "max", "mean", "std", "zeros", "nan", "inf"})
    columns.push_back({heading, HtmlFragment::Kind::number});
  html.add_table(columns, statistics.size(), [&](std::size_t i) {
    const auto& [name, found] = statistics[i];
    HtmlRow row{{name}, i < flagged ? Color::red : Color::none};
    for (const double value : {found.min, found.max, found.mean, found.std})
      row.cells.push_back(std::isnan(value) ? "" : formatted("{:.5g}", value));
    for (const std::uint64_t count : {found.zeros, found.nan, found.inf})
      row.cells.push_back(count == 0 ? "" : with_commas(count));
    return row;
  });
  return html.finish();
}

}  // namespace tensorgraft
