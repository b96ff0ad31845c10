#include "embeddings/versions/succession.h"

#include <map>

#include "base/format.h"
#include "base/patterns/glob.h"
#include "base/text.h"
#include "embeddings/find/strategy.h"

namespace tensorgraft::embeddings {
namespace {

void check_tables(const Manifest& manifest, const Manifest& live, Auditor& auditor) {
  const auto add = [&](std::vector<std::string> names, std::string_view what, std::string when) {
    if (names.empty()) return;
    std::vector<std::string> flags;
    flags.reserve(names.size());
    for (const std::string& name : names) flags.push_back(accept_flag("tables", escape_glob(name)));
    auditor.add({"tables", std::move(names),
                 formatted("the live version {} {}", in_quotes(live.version), what)},
                {.question = "are its readers ready for that? Another model needs its own --prefix",
                 .options = {{std::move(flags), std::move(when)}}});
  };
  std::map<TableRole, std::vector<std::string>> lost;
  std::vector<std::string> emptied;
  std::vector<std::string> rekeyed;
  for (const StoredTable& old : live.tables) {
    const std::optional<std::size_t> id = manifest.find(old.role, old.name);
    if (!id && (old.role != TableRole::vocabulary || manifest.find(TableRole::table, old.name)))
      lost[old.role].push_back(old.name);
    if (!id || old.role != TableRole::table) continue;
    const StoredTable& now = manifest.tables[*id];
    if (now.dim != old.dim) {
      add({old.name},
          formatted("has {} in this table, and the new one has {}", counted(old.dim, "column"),
                    now.dim),
          "the model that reads it has the new width");
    }
    if (now.rows == 0 && old.rows > 0) emptied.push_back(old.name);
    if (now.has_string_keys != old.has_string_keys) rekeyed.push_back(old.name);
  }
  add(lost[TableRole::table], "has these tables, and the new one lacks them",
      "nothing reads them any more");
  add(lost[TableRole::vocabulary], "has vocabularies for these tables, and the new one has none",
      "nothing looks their tokens up any more");
  add(lost[TableRole::tensor], "has these dense tensors, and the new one lacks them",
      "nothing reads them any more");
  add(std::move(emptied), "has rows in these tables, and the new one has none",
      "all their ids are to be unknown");
  add(std::move(rekeyed), "and the new one differ in whether these tables have strings for keys",
      "the model that reads them has the new keys");
}

}  // namespace

void check_succession(const Manifest& manifest, const History& history,
                      std::vector<std::string> override_flags, Auditor& auditor) {
  const Manifest* live = history.live();
  const Manifest* later = live != nullptr && manifest.began_before(*live) ? live : nullptr;
  if (later == nullptr && history.pending() && manifest.began_before(*history.pending()))
    later = &*history.pending();
  if (later != nullptr) {
    auditor.add({"run",
                 {},
                 formatted("version {} has gone live, and its export began after this one",
                           in_quotes(later->version))},
                {.question = "should the earlier export replace it?",
                 .options = {{std::move(override_flags), "its checkpoint is the one to serve"}}});
  }
  if (live != nullptr) check_tables(manifest, *live, auditor);
}

void check_strategies(std::span<const SourceTable> tables, const History& history,
                      Auditor& auditor) {
  const Manifest* live = history.live();
  if (live == nullptr) return;
  std::vector<std::string> by_mod;
  for (const SourceTable& table : tables) {
    const std::optional<std::size_t> id = live->find(table.role, table.name);
    if (id && live->tables[*id].strategy == Strategy::mod && table.is_strategy_assumed)
      by_mod.push_back(table.name);
  }
  if (by_mod.empty()) return;
  auditor.add({"partitions", by_mod,
               formatted("the live version {} has these by mod, and now no graph says how ids lie",
                         in_quotes(live->version))},
              {.question = "how are they looked up?", .options = strategy_options(by_mod)});
}

}  // namespace tensorgraft::embeddings
