#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/facts.h"

// Facts as JSON. A spec lists them for every tensor. An output holds a record of the few that a
// reader could not work out again, such as whose slot a renamed tensor is.

namespace tensorgraft {

class Json;
class JsonWriter;

/// Of the JSON that `ls --json` writes, and that is read back as a spec.
inline constexpr int spec_version = 1;

/// The key or file name under which an output keeps its record.
inline constexpr std::string_view record_name = "tensorgraft.facts";

/// Corrects what describe() made of the names, from what a file says outright.
using Amendment = std::function<void(std::span<Entry> entries)>;

/// Adds the entry's role and facts to the JSON object that is open.
void write_facts(JsonWriter& json, const Entry& entry);

/// What write_facts() wrote.
class StatedFacts {
 public:
  /// Throws data_loss.
  explicit StatedFacts(const Json& item);

  void apply_to(Entry& entry) const;

 private:
  Role role_;
  std::string variable_;
  std::string slot_;
  /// Null when the item has none, which leaves those that the names give.
  std::shared_ptr<const Facts> facts_;
};

/// The record for an output of `entries`, or empty when it needs none. `amend` is what the output's
/// reader will do by itself.
std::string record_of(std::span<const Entry> entries, const Settings* settings,
                      const Amendment& amend = {});

/// Applies a record to the entries that still have the names and shapes that it gives, since
/// another program may have carried it over into a changed file. Throws data_loss.
Amendment read_record(std::string_view record);

}  // namespace tensorgraft
