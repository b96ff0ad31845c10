#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "port/port.h"
#include "tensorgraft/diff.h"
#include "tensorgraft/graft.h"
#include "tensorgraft/match.h"
#include "tensorgraft/values.h"
#include "tensorgraft/verify.h"

// Results as HTML tables for a notebook. None reads a tensor's values, and each has a bounded
// number of rows, in which whatever needs attention comes first.

namespace tensorgraft {

/// The stored names behind each name of a graft's source that edits have made.
using Origins = std::map<std::string, std::vector<std::string>>;
using NamedStatistics = std::pair<std::string, Statistics>;

std::string notebook_html(const Checkpoint& checkpoint);
/// `origins`, `conditions` and `notes` are those of the graft's JSON.
std::string notebook_html(const Graft& graft, const Origins& origins,
                          std::span<const std::string> conditions,
                          std::span<const std::string> notes);
std::string notebook_html(const Match& match);
std::string notebook_html(const Diff& diff);
std::string notebook_html(std::span<const Verification> results);
std::string notebook_html(std::vector<NamedStatistics> statistics);
std::string notebook_html(const porting::Comparison& comparison);
std::string notebook_html(const porting::Port& port);

}  // namespace tensorgraft
