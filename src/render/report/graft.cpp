#include <algorithm>
#include <numeric>

#include "audit/rendering.h"
#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "graft/report/report.h"
#include "output/document.h"
#include "render/report/page.h"
#include "render/report/report.h"

namespace tensorgraft {
namespace {

constexpr std::string_view graft_page_start = "<!-- tensorgraft: the report on a graft -->\n";

/// Each row ends in the position of its tensor in the graft's JSON.
void write_target(JsonWriter& json, const Graft& graft, const Checkpoint& target) {
  const std::vector<GraftedTensor>& tensors = graft.tensors();
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, natural_less,
                    [&](std::size_t i) -> std::string_view { return tensors[i].name; });
  json.key("tensors").begin_array();
  for (const std::size_t i : order) {
    if (const Entry* entry = target.find(tensors[i].name)) {
      report::begin_row(json, target, *entry);
    } else {
      // The graft has added it to the target, as it does the state of a fresh torch optimizer.
      json.begin_array().string(printable(tensors[i].name));
      json.string("").string("").integer(0).integer(0).string("");
    }
    json.integer(i).end();
  }
  json.end();
}

}  // namespace

std::string GraftPage::html() const {
  JsonWriter json = report::begin_data(target);
  write_target(json, graft, target);
  json.key("source").string(printable(source.traits().path));
  json.key("coverage").string(shown_coverage(graft)).key("objection").string(graft.objection());
  write_audit(json.key("outputAudit").begin_object(), output_audit).end();
  json.key("graft").literal(graft.render(Rendering::json));
  return std::string(graft_page_start) + report::page_with(json.end().finish());
}

void GraftPage::save(const Path& path, bool sync) const {
  write_document(path, /*force=*/true, sync, [&] {
    if (report::is_free_or_starts_with(path, graft_page_start)) return html();
    throw already_exists(
        "this is not the report on an earlier graft, so it is never replaced. Give the page "
        "another name")
        .in_file(path.text());
  });
}

}  // namespace tensorgraft
