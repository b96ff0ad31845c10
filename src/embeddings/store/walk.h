#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "embeddings/store/keys.h"
#include "embeddings/store/store.h"

// Finding the keys of tables by walking the whole database.

namespace tensorgraft::embeddings {

using VersionNames = std::set<std::string, std::less<>>;
/// Gets one page of keys, and may remove some from it.
using KeyVisitor = std::function<void(std::vector<ParsedKey>&)>;

/// Visits the keys of the tables of some versions. May give a key twice.
void walk_keys(VersionStore& store, const VersionNames& versions, const KeyVisitor& visit);

/// Deletes those keys, but for the ones that `filter` removes from their page.
void delete_table_keys(VersionStore& store, const VersionNames& versions,
                       const KeyVisitor& filter = {});

}  // namespace tensorgraft::embeddings
