#include "tensorgraft/diff.h"

#include "base/columns.h"
#include "base/format.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/units.h"
#include "render/html.h"
#include "render/notebook.h"

namespace tensorgraft {
namespace {

std::string diff_json(const Diff& diff) {
  JsonWriter json;
  json.begin_object().key("equal").boolean(diff.equal()).key("same").integer(diff.same);
  json.key("without_values").integer(diff.without_values);
  json.key("changed").begin_array();
  for (const Change& change : diff.changed) json.string(change.name);
  json.end().key("only_a").strings(diff.only_a).key("only_b").strings(diff.only_b);
  json.key("renamed").begin_array();
  for (const auto& [from, to] : diff.renamed) {
    json.begin_object().key("from").string(from).key("to").string(to).end();
  }
  json.end().key("changes").begin_array();
  for (const auto& [name, what, measure] : diff.changed) {
    json.begin_object().key("name").string(name).key("what").string(what);
    if (measure) {
      json.key("differing").integer(measure->differing).key("largest").real(measure->largest);
      json.key("relative").real(measure->relative);
    }
    json.end();
  }
  return json.end().key("notes").strings(diff.notes).end().finish();
}

std::string verdict_of(const Diff& diff) {
  if (diff.equal()) {
    std::string verdict = "Equal: " + counted(diff.same, "tensor");
    if (diff.without_values == 0) return verdict;
    return formatted("{}, {} of them by dtype and shape alone", verdict,
                     with_commas(diff.without_values));
  }
  std::string verdict = "Different: ";
  for (const auto& [count, label] :
       {std::pair(diff.changed.size(), "changed"), std::pair(diff.renamed.size(), "renamed"),
        std::pair(diff.only_a.size(), "only in A"), std::pair(diff.only_b.size(), "only in B")}) {
    if (count > 0) verdict += formatted("{} {}, ", with_commas(count), label);
  }
  return verdict + with_commas(diff.same) + " the same";
}

std::string diff_text(const Diff& diff, bool colored) {
  Columns rows({{false, Color::yellow}, {}, {}, {}, {false, Color::dim}});
  for (const auto& [name, what, measure] : diff.changed) {
    rows.add({"changed", printable(name),
              measure ? formatted("relative {:.3g}", measure->relative) : "",
              measure ? formatted("largest {:.3g}", measure->largest) : "", what});
  }
  Columns names({{false, Color::yellow}, {}, {}});
  for (const auto& [from, to] : diff.renamed) {
    names.add({"renamed", printable(from), "-> " + printable(to)});
  }
  for (const std::string& name : diff.only_a) names.add({"only in A", printable(name)});
  for (const std::string& name : diff.only_b) names.add({"only in B", printable(name)});
  return rows.render(colored) + names.render(colored) +
         painted(verdict_of(diff), diff.equal() ? Color::green : Color::bold, colored) + "\n";
}

}  // namespace

std::string Diff::render(Rendering rendering) const {
  return rendering == Rendering::json ? diff_json(*this)
                                      : diff_text(*this, rendering == Rendering::colored_text);
}

std::string notebook_html(const Diff& diff) {
  using enum HtmlFragment::Kind;
  HtmlFragment html(verdict_of(diff));
  html.add_table(
      {{"changed"}, {"relative", number}, {"largest", number}, {"what"}}, diff.changed.size(),
      [&](std::size_t i) {
        const auto& [name, what, measure] = diff.changed[i];
        return HtmlFragment::Row{{name, measure ? formatted("{:.3g}", measure->relative) : "",
                                  measure ? formatted("{:.3g}", measure->largest) : "", what}};
      });
  html.add_table({{"renamed"}, {"to"}}, diff.renamed.size(), [&](std::size_t i) {
    return HtmlFragment::Row{{diff.renamed[i].from, diff.renamed[i].to}};
  });
  html.add_list({"only in A"}, diff.only_a);
  html.add_list({"only in B"}, diff.only_b);
  return html.finish();
}

}  // namespace tensorgraft
