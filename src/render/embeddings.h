#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensorgraft/embeddings.h"
#include "tensorgraft/inspect.h"

// What the `embeddings` commands print.

namespace tensorgraft::embeddings {

std::string render_tables(std::span<const Table> tables, Rendering rendering);
std::string render_export(const ExportResult& result, Rendering rendering);
std::string render_versions(std::span<const Version> versions, Rendering rendering);
std::string render_rollback(const std::string& version, Rendering rendering);
std::string render_pruned(std::span<const std::string> versions, bool dry_run, Rendering rendering);
std::string render_verification(const Verification& result, Rendering rendering);

/// `rows` and `found` are from Reader::lookup().
std::string render_rows(const std::string& version, const TableInfo& table,
                        std::span<const std::int64_t> ids, std::span<const std::byte> rows,
                        const std::vector<bool>& found, Rendering rendering);

}  // namespace tensorgraft::embeddings
