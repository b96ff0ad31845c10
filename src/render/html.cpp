#include "render/html.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/url.h"

namespace tensorgraft {
namespace {

/// The tints are translucent, so that they suit a light theme and a dark one.
std::string_view row_start(Color color) {
  if (color == Color::red) return R"(<tr style="background:#d42a3c26">)";
  return color == Color::yellow ? R"(<tr style="background:#e0a10026">)" : "<tr>";
}

std::string cell_html(std::string_view tag, HtmlFragment::Kind kind, std::string_view content) {
  return formatted(R"(<{0} style="text-align:{1}">{2}</{0}>)", tag,
                   kind == HtmlFragment::Kind::number ? "right" : "left", content);
}

}  // namespace

std::string html_escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(contains(text, "://") ? without_credentials(text) : text))
    contains("<>&\"", {&c, 1}) ? html += formatted("&#{};", int{c}) : html += c;
  return html;
}

// The classes keep MathJax from reading a name with dollar signs as a formula.
HtmlFragment::HtmlFragment(std::string_view title)
    : html_(formatted("<div class=\"tex2jax_ignore mathjax_ignore\">\n<p><strong>{}</strong></p>\n",
                      html_escaped(title))) {}

void HtmlFragment::add_line(std::string_view text) {
  if (!text.empty()) html_ += formatted("<p>{}</p>\n", html_escaped(text));
}

void HtmlFragment::add_table(const std::vector<Column>& columns, std::size_t count,
                             const std::function<Row(std::size_t)>& row_at) {
  if (count == 0) return;
  std::vector<Row> rows;
  for (std::size_t i = 0; i < std::min(count, most_rows); ++i)
    rows.emplace_back(row_at(i)).cells.resize(columns.size());
  std::vector<std::size_t> shown;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (std::ranges::any_of(rows, [&](const Row& row) { return !row.cells[i].empty(); }))
      shown.push_back(i);
  }

  html_ += "<table>\n<thead><tr>";
  for (const std::size_t i : shown)
    html_ += cell_html("th", columns[i].kind, html_escaped(columns[i].heading));
  html_ += "</tr></thead>\n<tbody>\n";
  for (const auto& [cells, color] : rows) {
    html_ += row_start(color);
    for (const std::size_t i : shown) {
      const std::string text = html_escaped(cells[i]);
      const Kind kind = columns[i].kind;
      html_ += cell_html("td", kind, kind == Kind::code ? "<code>" + text + "</code>" : text);
    }
    html_ += "</tr>\n";
  }
  html_ += "</tbody>\n</table>\n";
  if (count > rows.size()) add_line("and " + counted(count - rows.size(), "more row"));
}

void HtmlFragment::add_list(Column column, std::span<const std::string> items) {
  add_table({column}, items.size(), [&](std::size_t i) { return Row{{items[i]}}; });
}

}  // namespace tensorgraft
