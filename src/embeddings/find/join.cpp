#include "embeddings/find/join.h"

#include <algorithm>
#include <set>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "checkpoint/facts.h"
#include "embeddings/find/strategy.h"
#include "embeddings/manifest.h"
#include "io/path.h"
#include "tensor/kinds.h"

namespace tensorgraft::embeddings {
namespace {

void require_all_parts(const Variable& variable) {
  if (variable.duplicate != nullptr) {
    throw data_loss("{} and another tensor both claim to be the same part of it",
                    in_quotes(variable.duplicate->name));
  }
  for (std::int64_t number = 0; number < variable.expected_parts; ++number) {
    const auto found = variable.parts.find(number);
    const Variable::Part part = found == variable.parts.end() ? Variable::Part{} : found->second;
    if (part.values != nullptr && (part.keys != nullptr || !variable.keyed)) continue;
    const std::string_view suffix = part.keys == nullptr ? "-keys" : "-values";
    throw data_loss("a part is missing: there is no tensor {}",
                    in_quotes(variable.part_name(number).append(variable.keyed ? suffix : "")));
  }
}

/// DeepRec keeps the rows of its SSD tier in files beside the checkpoint.
void refuse_ssd_tier(const Checkpoint& checkpoint, const Variable& variable) {
  for (const auto& [number, part] : variable.parts) {
    std::string name(parent_of(part.keys->name, '-'));
    std::ranges::replace(name, '/', '_');
    const Traits& traits = checkpoint.traits();
    const std::string text = formatted("{}-{}-emb_files", traits.path, name);
    const Path rows = traits.archive ? traits.archive->with_text(text) : Path(text);
    if (rows.exists()) {
      throw unimplemented("some of its rows are in {}, which cannot be read",
                          in_quotes(rows.text()));
    }
  }
}

Tensor ids_of(const Variable::Part& part) {
  const Tensor& keys = part.keys->tensor;
  if (keys.shape() != Shape{part.values->tensor.shape()[0]}) {
    throw data_loss("{} has shape {}, but its values have {}", in_quotes(part.keys->name),
                    to_string(keys.shape()), to_string(part.values->tensor.shape()));
  }
  if (keys.dtype() == DType::string) return keys;
  if (keys.dtype() != DType::int32 && keys.dtype() != DType::int64) {
    throw unimplemented("its keys are {}, but must be int32, int64 or strings",
                        name_of(keys.dtype()));
  }
  return as_int64(keys);
}

/// Appends the number of rows in each partition. Partitions of the same rows count once.
void append_part_rows(const Entry& entry, std::vector<std::int64_t>& part_rows) {
  std::set<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const Partition& slice : entry.partitions) {
    ranges.emplace(slice.box.start[0], slice.box.size[0]);
  }
  if (ranges.empty()) part_rows.push_back(entry.tensor.shape()[0]);
  for (const auto& [start, rows] : ranges) part_rows.push_back(rows);
}

Table join_parts(const Variable& variable, std::optional<Strategy> stated) {
  std::vector<Tensor> rows;
  std::vector<Tensor> ids;
  std::vector<std::int64_t> part_rows;
  for (const auto& [number, part] : variable.parts) {
    const Tensor& values = rows.emplace_back(part.values->tensor);
    if (!can_be_table(values) || values.dtype() != rows[0].dtype() ||
        values.shape()[1] != rows[0].shape()[1]) {
      throw data_loss("{} is {} {}, but its parts must be matrices of one dtype and width",
                      in_quotes(part.values->name), name_of(values.dtype()),
                      to_string(values.shape()));
    }
    append_part_rows(*part.values, part_rows);
    if (variable.keyed && ids.emplace_back(ids_of(part)).dtype() != ids[0].dtype())
      throw data_loss("some of its parts have strings as keys, and others integers");
  }
  Table table{.name = variable.name,
              .rows = concatenate(rows, 0),
              .parts = std::ssize(part_rows),
              .is_piece = facts_of(*variable.first_values()).is_piece};
  if (variable.keyed) {
    table.ids = concatenate(ids, 0);
  } else {
    order_by_id(table, variable, part_rows, stated);
  }
  return table;
}

}  // namespace

Table join(const Checkpoint& checkpoint, const Variable& variable, std::optional<Strategy> stated) {
  require_all_parts(variable);
  if (variable.keyed) refuse_ssd_tier(checkpoint, variable);
  return join_parts(variable, stated);
}

Tensor as_int64(const Tensor& keys) {
  if (keys.dtype() == DType::int64) return keys;
  return map_cells(keys, DType::int64,
                   [](const std::byte* in, std::byte* out, std::size_t count, Worker&) {
                     for (std::size_t i = 0; i < count; ++i) {
                       store<std::int64_t>(out + (8 * i), load<std::int32_t>(in + (4 * i)));
                     }
                   });
}

}  // namespace tensorgraft::embeddings
