#include "render/porting.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/columns.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "match/rules/rules_text.h"
#include "render/html.h"
#include "render/notebook.h"

namespace tensorgraft {
namespace {

using porting::ComparedLayer;
using porting::Comparison;

std::string shown_module(const std::string& name) {
  return name.empty() ? "(the model)" : printable(name);
}

std::string shown_error(double error) {
  return std::isfinite(error) ? formatted("{:.1e}", error) : "";
}

std::string verdict_of(const Comparison& comparison) {
  const char* verb = comparison.ok() ? "agree" : "differ";
  if (!std::isfinite(comparison.error)) return "The outputs differ.";
  return formatted("The outputs {}: their error is {:.1e}, and the tolerance {:.1e}.", verb,
                   comparison.error, comparison.tolerance);
}

std::string fault_of(const Comparison& comparison) {
  if (!comparison.first) return "";
  const ComparedLayer& layer = comparison.layers[*comparison.first];
  return formatted("First wrong: {}. Likely cause: {}.", shown_module(layer.port), layer.cause);
}

/// The positions of the layers that a table shows: all of a few, or else a sample and those around
/// the first fault.
std::vector<std::size_t> sampled_layers(const Comparison& comparison) {
  constexpr std::size_t sampled = 12;
  constexpr std::size_t before_fault = 6;
  constexpr std::size_t after_fault = 3;
  const std::size_t count = comparison.layers.size();
  const std::size_t stride = count <= 2 * sampled ? 1 : (count / sampled) + 1;
  const std::size_t first = comparison.first.value_or(count + before_fault);
  std::vector<std::size_t> positions;
  for (std::size_t at = 0; at < count; ++at) {
    const bool is_near_fault = at + before_fault >= first && at <= first + after_fault;
    if (at % stride == 0 || at + 1 == count || is_near_fault) positions.push_back(at);
  }
  return positions;
}

/// Empty when the table shows every layer.
std::string sampling_note(const Comparison& comparison, std::size_t shown) {
  if (shown == comparison.layers.size()) return "";
  return formatted("This shows {} of {}; .layers has them all.", shown,
                   counted(comparison.layers.size(), "layer"));
}

/// The port's module, the reference's, the error and the status.
std::vector<std::string> cells_of(const ComparedLayer& layer) {
  const bool is_unpaired = layer.reference.empty() && !layer.port.empty();
  return {shown_module(layer.port), is_unpaired ? "" : shown_module(layer.reference),
          shown_error(layer.error), name_of(layer.status)};
}

void add_layers(HtmlFragment& html, const Comparison& comparison) {
  const std::vector<std::size_t> shown = sampled_layers(comparison);
  html.add_line(fault_of(comparison));
  html.add_table({{"port"}, {"reference"}, {"error", HtmlFragment::Kind::number}, {"values"}},
                 shown.size(), [&](std::size_t i) {
                   return HtmlFragment::Row{
                       cells_of(comparison.layers[shown[i]]),
                       shown[i] == comparison.first ? Color::red : Color::none};
                 });
  html.add_line(sampling_note(comparison, shown.size()));
}

/// The errors on a scale of logarithms, with the tolerance as a line.
std::string chart_of(const Comparison& comparison) {
  constexpr int lowest = -9;
  constexpr int highest = 1;
  const auto y_of = [](double error) {
    return 10 + (24 * (highest - std::clamp<double>(std::log10(error), lowest, highest)));
  };
  std::string svg = R"(<svg viewBox="0 0 960 290" role="img" aria-label="The error by depth">)";
  for (int power = lowest; power <= highest; power += 2) {
    svg += formatted(R"(<path d="M50 {0}H950"/><text x="0" y="{0}" dy="4">1e{1}</text>)",
                     y_of(std::pow(10, power)), power);
  }
  svg += formatted(
      R"(<path class="limit" d="M50 {0:.1f}H950"/><text x="56" y="{0:.1f}" dy="-4">tolerance</text>)"
      R"(<text x="440" y="280">layers, in the order in which they run</text>)",
      y_of(comparison.tolerance));
  for (std::size_t at = 0; at < comparison.layers.size(); ++at) {
    const ComparedLayer& layer = comparison.layers[at];
    if (std::isnan(layer.error)) continue;
    svg += formatted(
        R"(<a href="#{}"><circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{} {}</title></circle></a>)",
        at, layer.status == ComparedLayer::Status::differs ? "differs" : "",
        56 + (890 * static_cast<double>(at) / static_cast<double>(comparison.layers.size())),
        y_of(layer.error), at == comparison.first ? 7 : 3, html_escaped(shown_module(layer.port)),
        shown_error(layer.error));
  }
  return svg + "</svg>";
}

constexpr std::string_view comparison_head = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tensorgraft comparison</title>
<style>
:root { color-scheme: light dark; }
body { max-width: 960px; margin: 18px auto; padding: 0 18px; font: 13px/1.4 system-ui, sans-serif; }
h1 { font-size: 19px; }
path { stroke: #8884; } .limit { stroke: #888; stroke-dasharray: 5; }
text { fill: #888; } circle { fill: #3569d6; } circle.differs { fill: #d42a3c; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 2px 8px; border-bottom: 1px solid #8884; text-align: left; overflow-wrap: anywhere; }
tr.first, tr:target { background: #d42a3c33; }
</style>
)";

constexpr std::string_view before_best_trial =
    "Either the code differs, or the search did not find the layout. In its best trial:";

std::vector<std::string> sentences_of(const porting::Port& port) {
  std::vector<std::string> sentences;
  const auto list = [&](std::string_view title, const std::vector<std::string>& names) {
    if (!names.empty())
      sentences.push_back(formatted("{}: {}.", title, matching::summary_of(names)));
  };
  if (!port.ok()) {
    sentences = {
        formatted("Not ported: {}.", port.objection),
        formatted("{} of the model's {} got the reference's activations, in {}. Its weights "
                  "are as they were.",
                  with_commas(port.reached), counted(port.layers, "layer"),
                  counted(port.trials, "trial"))};
    list("Without a source", port.sourceless);
    return sentences;
  }
  sentences = {
      formatted("Ported {} in {}, {}.", counted(port.filled, "tensor"),
                counted(port.trials, "trial"),
                port.has_rules ? "with " + counted(port.rule_count, "rule")
                               : "but found no rules that would serve other weights than these"),
      formatted(
          "The outputs agree: their error is {:.1e}{}.", port.errors[0],
          port.errors.size() > 1
              ? formatted(", and {:.1e} for an input that the search did not use", port.errors[1])
              : ". No second input could be made")};
  list("Filled by their names and shapes, since no run used them", port.untested);
  list("Kept as they were", port.kept);
  list("In the reference, and not used", port.unused);
  std::string flags;
  for (const std::string& glob : port.exclude) flags += " --exclude " + shell_word(glob);
  for (const std::string& check : port.accept) flags += " --accept " + shell_word(check);
  if (port.has_rules && !flags.empty())
    sentences.push_back("Beside the rules, give graft:" + flags);
  return sentences;
}

}  // namespace

const char* name_of(ComparedLayer::Status status) {
  return std::array{"same", "other layout", "differs"}.at(static_cast<std::size_t>(status));
}

std::string render_comparison(const Comparison& comparison) {
  const std::vector<std::size_t> shown = sampled_layers(comparison);
  Columns rows({{}, {}, {}, {true}, {}});
  rows.add({"", "port", "reference", "error"});
  for (const std::size_t at : shown) {
    std::vector<std::string> cells = cells_of(comparison.layers[at]);
    cells.insert(cells.begin(), at == comparison.first ? ">" : " ");
    rows.add(std::move(cells));
  }
  std::string text = verdict_of(comparison) + "\n" + rows.render(false);
  for (const std::string& line : {sampling_note(comparison, shown.size()), fault_of(comparison)}) {
    if (!line.empty()) text += line + "\n";
  }
  return text;
}

std::string notebook_html(const Comparison& comparison) {
  HtmlFragment html(verdict_of(comparison));
  add_layers(html, comparison);
  return html.finish();
}

std::string render_comparison_page(const Comparison& comparison) {
  std::string page(comparison_head);
  page += formatted("<h1>{}</h1>\n<p>{}</p>\n{}\n", verdict_of(comparison),
                    html_escaped(fault_of(comparison)), chart_of(comparison));
  page += "<table>\n<tr><th>Port<th>Reference<th>Error<th>Values\n";
  for (std::size_t at = 0; at < comparison.layers.size(); ++at) {
    const ComparedLayer& layer = comparison.layers[at];
    page += formatted("<tr id=\"{}\"{}><td>{}<td>{}<td>{}<td>{}\n", at,
                      at == comparison.first ? " class=\"first\"" : "",
                      html_escaped(shown_module(layer.port)), html_escaped(layer.reference),
                      shown_error(layer.error), name_of(layer.status));
  }
  return page + "</table>\n</html>\n";
}

std::string render_port(const porting::Port& port) {
  std::string text = joined(sentences_of(port), "\n") + "\n";
  if (!port.comparison) return text;
  return formatted("{}{}\n{}", text, before_best_trial, render_comparison(*port.comparison));
}

std::string notebook_html(const porting::Port& port) {
  const std::vector<std::string> sentences = sentences_of(port);
  HtmlFragment html(sentences[0]);
  for (const std::string& sentence : std::span(sentences).subspan(1)) html.add_line(sentence);
  if (port.comparison) {
    html.add_line(before_best_trial);
    html.add_line(verdict_of(*port.comparison));
    add_layers(html, *port.comparison);
  }
  std::vector<std::string> rules;
  for (const std::string_view line : split(port.rules, '\n')) {
    if (!line.empty() && !line.starts_with('#')) rules.emplace_back(line);
  }
  html.add_list({"rule", HtmlFragment::Kind::code}, rules);
  return html.finish();
}

std::string render_port_rules(const porting::Port& port) {
  std::string text;
  for (const std::string& sentence : sentences_of(port)) text += matching::comment(sentence);
  return text + port.rules;
}

}  // namespace tensorgraft
