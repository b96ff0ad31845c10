#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorgraft/audit.h"
#include "tensorgraft/checkpoint.h"

/// Finding the embedding tables of a checkpoint. embeddings.h exports them.
namespace tensorgraft::embeddings {

/// How ids were spread over the P parts of a table in training. Only a graph shows it.
enum class Strategy : std::uint8_t {
  div,  ///< Each part holds a range of ids.
  mod,  ///< Id `i` is row `i / P` of part `i % P`.
};

std::string_view name_of(Strategy strategy);
/// Throws invalid_argument.
Strategy parse_strategy(std::string_view name);

/// The tokens that stand for the ids of a table.
struct Vocabulary {
  /// Strings, on one axis. None may come twice.
  Tensor tokens;
  /// The int64 id of each token.
  Tensor ids;
  /// The id that the model gives to every other token, if there is just one.
  std::optional<std::int64_t> unknown_id{};
};

struct Table {
  std::string name;
  /// Two axes, floating or integer. Without `ids`, row `i` belongs to id `i`.
  Tensor rows;
  /// For a key-value table: the int64 id or the string key of each row.
  std::optional<Tensor> ids{};
  /// How `rows` was put together, for the record.
  Strategy strategy = Strategy::div;
  std::int64_t parts = 1;
  /// The rows are only those that one rank held.
  bool is_piece = false;
  /// Neither the files nor the caller gave the strategy.
  bool is_strategy_assumed = false;
  /// What export_tables() audits. The tables of one find_tables() share it. May be null.
  std::shared_ptr<const std::vector<Concern>> concerns{};
  /// Not for a table with string keys.
  std::optional<Vocabulary> vocabulary{};
};

/// A vocabulary for the tables that a glob matches.
struct VocabularySource {
  std::string glob;
  /// A file, in any form that a graft's `--vocab` takes. If it is empty, `tokens` are used.
  std::string path{};
  std::vector<std::string> tokens{};
  /// The id of each of `tokens`. Empty when they are in the order of the rows.
  std::vector<std::int64_t> ids{};
};

/// What the files beside a checkpoint do not record of the tables that a glob matches.
struct SideTableFormat {
  std::string glob;
  /// Some of `dim=N,rows=N,dtype=DTYPE,keys=int32|int64`.
  std::string fields;
};

/// What to take from a checkpoint. The members are the flags of `embeddings export`.
struct Selection {
  /// Globs. Each matches a table's name or a tensor's, and takes any matrix that is not optimizer
  /// state. Empty: the tables that the checkpoint shows to be such.
  std::vector<std::string> tables{};
  /// Each is `[GLOB=]div` or `[GLOB=]mod`, and holds where the files do not say.
  std::vector<std::string> strategies{};
  /// Globs of the weights, other than tables, that travel with the tables.
  std::vector<std::string> dense{};
  /// The last that matches a table holds. It takes the place of the checkpoint's own vocabulary.
  std::vector<VocabularySource> vocabularies{};
  /// Each is `[GLOB=]N`: how many rows come before a vocabulary's first token.
  std::vector<std::string> vocabulary_offsets{};
  /// For TFRA's and EasyRec's tables that lie in files beside the checkpoint.
  std::vector<SideTableFormat> side_tables{};
  /// The dtype for those of them that hold floats. No edit of the checkpoint reaches them.
  std::optional<DType> cast_side_tables{};
};

struct DenseTensor {
  std::string name;
  /// Of any shape, and of a dtype whose values fill whole bytes.
  Tensor tensor;
};

/// All that one export takes from a checkpoint.
struct ExportSource {
  /// In the order of their names, with their parts joined.
  std::vector<Table> tables;
  std::vector<DenseTensor> dense{};
  /// The checkpoint's absolute path, or its URL without credentials. Empty for a live model.
  std::string path{};
  /// The training step, if the checkpoint tells.
  std::optional<std::int64_t> step{};
  /// The same as each table's. They may also say why there is no table. May be null.
  std::shared_ptr<const std::vector<Concern>> concerns{};
};

/// Reads vocabularies, the step and the ids of zero-collision tables, but no rows. Throws not_found
/// when a glob matches nothing, and data_loss when a table lacks a part.
ExportSource find_source(const Checkpoint& checkpoint, const Selection& selection = {});

/// The tables of find_source() alone.
std::vector<Table> find_tables(const Checkpoint& checkpoint,
                               const std::vector<std::string>& globs = {},
                               const std::vector<std::string>& strategies = {});
/// The same with one strategy for all tables.
std::vector<Table> find_tables(const Checkpoint& checkpoint, const std::vector<std::string>& globs,
                               Strategy strategy);

}  // namespace tensorgraft::embeddings
