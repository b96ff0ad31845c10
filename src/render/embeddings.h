#pragma once

#include <span>
#include <string>
#include <vector>

#include "embeddings/row_ids.h"
#include "tensorgraft/embeddings.h"
#include "tensorgraft/inspect.h"

// What the `embeddings` commands print.

namespace tensorgraft::embeddings {

std::string render_source(const ExportSource& source, Rendering rendering);
std::string render_export(const ExportResult& result, Rendering rendering);
std::string render_versions(std::span<const Version> versions, Rendering rendering);
std::string render_status(const Status& status, Rendering rendering);
std::string render_switch(const std::string& version, Rendering rendering);
std::string render_pruned(std::span<const std::string> versions, bool dry_run, Rendering rendering);
std::string render_verification(const Verification& result, Rendering rendering);

std::string render_rows(const std::string& table, const RowIds& ids, const Rows& rows,
                        Rendering rendering);
/// All rows as one bag.
std::string render_pooled(const std::string& table, const Rows& rows, Pooling pooling,
                          Rendering rendering);

}  // namespace tensorgraft::embeddings
