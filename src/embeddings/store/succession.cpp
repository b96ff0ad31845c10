#include "embeddings/store/succession.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "embeddings/find/strategy.h"

namespace tensorgraft::embeddings {
namespace {

void check_order(const Manifest& manifest, const Manifest& later, Auditor& auditor) {
  std::vector<std::string> flags{"--resume", accept_flag("run")};
  if (!manifest.version.empty()) flags.push_back("--version " + shell_word(manifest.version));
  auditor.add({"run",
               {},
               formatted("version {} has gone live, and its export began after this one",
                         in_quotes(later.version))},
              {.question = "should the earlier export replace it?",
               .options = {{std::move(flags), "its checkpoint is the one to serve"}}});
}

void check_tables(std::span<const Table> tables, const Manifest& live, Auditor& auditor) {
  const auto add = [&](std::vector<std::string> names, std::string_view what, std::string when) {
    if (names.empty()) return;
    std::vector<std::string> flags;
    flags.reserve(names.size());
    for (const std::string& name : names) flags.push_back(accept_flag("tables", name));
    auditor.add({"tables", std::move(names),
                 formatted("the live version {} {}", in_quotes(live.version), what)},
                {.question = "are its readers ready for that? Another model needs its own --prefix",
                 .options = {{std::move(flags), std::move(when)}}});
  };
  std::vector<std::string> lost;
  std::vector<std::string> emptied;
  std::vector<std::string> by_mod;
  for (const StoredTable& old : live.tables) {
    const auto table = std::ranges::lower_bound(tables, old.name, {}, &Table::name);
    if (table == tables.end() || table->name != old.name) {
      lost.push_back(old.name);
      continue;
    }
    const TableInfo now = info_of(*table);
    if (now.dim != old.dim) {
      add({old.name},
          formatted("has {} in this table, and the new one has {}", counted(old.dim, "column"),
                    now.dim),
          "the model that reads it has the new width");
    }
    if (now.rows == 0 && old.rows > 0) emptied.push_back(old.name);
    if (old.strategy == Strategy::mod && table->is_strategy_assumed) by_mod.push_back(old.name);
  }
  add(std::move(lost), "has these tables, and the new one lacks them",
      "nothing reads them any more");
  add(std::move(emptied), "has rows in these tables, and the new one has none",
      "all their ids are to be unknown");
  if (by_mod.empty()) return;
  auditor.add({"partitions", by_mod,
               formatted("the live version {} has these by mod, and now no graph says how ids lie",
                         in_quotes(live.version))},
              {.question = "how are they looked up?", .options = strategy_options(by_mod)});
}

}  // namespace

void check_succession(const Manifest& manifest, std::span<const Table> tables,
                      const History& history, Auditor& auditor) {
  const Manifest* live = history.live();
  if (live != nullptr && manifest.began_before(*live)) {
    check_order(manifest, *live, auditor);
  } else if (history.pending() && manifest.began_before(*history.pending())) {
    check_order(manifest, *history.pending(), auditor);
  }
  if (live != nullptr) check_tables(tables, *live, auditor);
}

}  // namespace tensorgraft::embeddings
