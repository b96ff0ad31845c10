#include "tensorgraft/verify.h"

#include <algorithm>

#include "base/errors.h"
#include "base/names.h"
#include "base/text.h"
#include "base/units.h"
#include "base/url.h"
#include "checkpoint/lookup.h"
#include "codec/json.h"
#include "formats/damaged.h"
#include "formats/hub_cache.h"
#include "formats/reader.h"
#include "inspect/side_files.h"
#include "io/cursor.h"
#include "io/path.h"
#include "kernels/numbers.h"
#include "tensor/quantization.h"
#include "tensor/stream.h"
#include "tensorgraft/values.h"

namespace tensorgraft {
namespace {

/// Reads entries, and records what is wrong with them.
class Examination {
 public:
  Examination(const Checkpoint& checkpoint, const VerifyOptions& options, Damage& damage)
      : checkpoint_(checkpoint), options_(options), damage_(damage) {}

  /// Reads all tensors in one job. If that fails, reads each tensor in a job of its own to find the
  /// damaged ones: a job stops at its first error, and one checksum may cover several tensors.
  void run() {
    try {
      read(checkpoint_.entries(), options_.job);
      return;
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
    }
    Progress whole;
    for (const Entry& entry : checkpoint_.entries()) whole.total_bytes += entry.tensor.bytes();
    JobOptions job = options_.job;
    if (job.on_progress) {
      job.on_progress = [&](const Progress& part) {
        options_.job.on_progress({whole.done_bytes + part.done_bytes, whole.total_bytes});
      };
    }
    std::size_t failed = 0;
    for (const Entry& entry : checkpoint_.entries()) {
      failed += damage_.attempt(path(), entry.name, [&] { read({&entry, 1}, job); }) ? 0 : 1;
      whole.done_bytes += entry.tensor.bytes();
    }
    if (damage_.has_checksums_apart() && failed > 1 && 2 * failed > checkpoint_.entries().size()) {
      damage_.add(data_loss("{} of {} fail their checksums, so the index and the data are "
                            "probably from different steps. Copy both from one save",
                            with_commas(failed), counted(checkpoint_.entries().size(), "tensor"))
                      .in_file(path()));
    }
  }

 private:
  const std::string& path() const { return checkpoint_.traits().path; }

  bool needs_statistics(const Entry& entry) const {
    const DType dtype = entry.tensor.dtype();
    return options_.values && (is_floating(dtype) || is_complex(dtype));
  }

  void read(std::span<const Entry> entries, const JobOptions& job) {
    std::vector<Tensor> plain;
    std::vector<Tensor> floats;
    std::vector<const Entry*> float_entries;
    for (const Entry& entry : entries) {
      if (!entry.tensor.has_values()) continue;
      (needs_statistics(entry) ? floats : plain).push_back(entry.tensor);
      if (needs_statistics(entry)) float_entries.push_back(&entry);
      std::ranges::copy(channels_of(entry.tensor), std::back_inserter(plain));
    }
    verify_all(plain, job);
    const std::vector<std::optional<Statistics>> results = statistics(floats, job);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Statistics found = results[i].value_or(Statistics());
      if (found.nan + found.inf == 0) continue;
      std::vector<std::string> counts;
      if (found.nan > 0) counts.push_back(with_commas(found.nan) + " NaN");
      if (found.inf > 0) counts.push_back(with_commas(found.inf) + " Inf");
      damage_.add(
          data_loss("{} among {}", joined(counts, " and "), counted(floats[i].elements(), "value"))
              .in_file(path())
              .in_tensor(float_entries[i]->name));
    }
  }

  const Checkpoint& checkpoint_;
  const VerifyOptions& options_;
  Damage& damage_;
};

Checkpoint intact_part(const std::string& path, const VerifyOptions& options, Damage& damage) {
  const Checkpoint readable = open_damaged(path, damage);
  const std::span<const Entry> entries = readable.entries();
  if (!entries.empty() && std::ranges::none_of(entries, &Tensor::has_values, &Entry::tensor)) {
    require_values(readable, entries.front());
  }
  Examination(readable, options, damage).run();
  return without_lost(readable, damage);
}

std::vector<Error> problems_in(const Damage& damage) {
  std::vector<Error> problems;
  for (const auto& [file, bytes] : damage.missing_bytes()) {
    problems.push_back(
        data_loss("the file lacks at least {}", counted(bytes, "byte")).in_file(file));
  }
  problems.insert(problems.end(), damage.errors().begin(), damage.errors().end());
  return problems;
}

/// Adds the problems of a file that lies beside a model. One in a format that is not read has none.
template <typename Read>
void examine_beside(const Path& file, std::vector<Error>& problems, const Read& read) {
  Damage damage;
  try {
    read(damage);
    std::ranges::move(problems_in(damage), std::back_inserter(problems));
  } catch (Error& error) {
    error.in_file(file.text());
    if (is_damage(error)) {
      problems.push_back(error);
    } else if (error.kind() != ErrorKind::unimplemented) {
      throw;
    }
  }
}

/// Throws data_loss if a graph ends within a field, or is empty. One in text form is passed over.
void require_whole_fields(const SourcePtr& graph) {
  constexpr std::uint64_t varint = 0;
  constexpr std::uint64_t delimited = 2;
  Cursor cursor({graph, 0, graph->size()});
  if (graph->read_string(0, 1)[0] >= ' ') return;
  while (cursor.position() < graph->size()) {
    const std::uint64_t wire_type = cursor.varint() & 7;
    if (wire_type != varint && wire_type != delimited) throw data_loss("the graph is damaged");
    const std::uint64_t value = cursor.varint();
    if (wire_type == delimited) cursor.skip(value);
  }
}

void examine(const FilesBeside& files, const VerifyOptions& options, std::vector<Error>& problems) {
  for (const Path& file : files.checkpoints) {
    examine_beside(file, problems, [&](Damage& damage) {
      Contents contents = open_file(file, damage);
      const Checkpoint opened(std::move(contents.entries), std::move(contents.traits));
      Examination(without_lost(opened, damage), options, damage).run();
    });
  }
  for (const Path& file : files.documents) {
    examine_beside(file, problems, [&](Damage& /*damage*/) { Json::read_file(*file.open()); });
  }
  for (const Path& file : files.graphs) {
    examine_beside(file, problems, [&](Damage& /*damage*/) { require_whole_fields(file.open()); });
  }
}

Verification verify_one(const std::string& path, const VerifyOptions& options) {
  Verification result{SplitUrl(path).shown};
  Damage damage;
  try {
    const Checkpoint intact = intact_part(path, options, damage);
    result.tensors = intact.entries().size();
    result.has_checksums = !damage.has_unchecked_values();
    result.problems = problems_in(damage);
    std::ranges::move(side_table_problems(intact), std::back_inserter(result.problems));
    const Path named = hub_cache::resolved(Path(path));
    const std::optional<Subfolder> snapshot =
        named.is_remote() ? std::nullopt : hub_cache::snapshot_in(named);
    const Path given = snapshot ? snapshot->path : named;
    result.path = given.text();
    examine(files_beside(given, intact, damage), options, result.problems);
  } catch (Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    result.problems = {error.in_file(path)};
    // A missing file of the checkpoint is damage, but a missing path means nothing was examined.
    result.examined = error.kind() == ErrorKind::data_loss ||
                      (error.kind() == ErrorKind::not_found && error.file() != Path(path).text());
  }
  return result;
}

}  // namespace

std::vector<Verification> verify(std::vector<std::string> paths, const VerifyOptions& options) {
  std::ranges::sort(paths, natural_less);
  std::vector<Verification> results;
  results.reserve(paths.size());
  for (const std::string& path : paths) results.push_back(verify_one(path, options));
  return results;
}

Salvage salvage(const std::string& path, const JobOptions& job) {
  Damage damage;
  const Checkpoint intact = intact_part(path, {.job = job}, damage);
  if (damage.errors().empty()) return {intact, {}};
  if (intact.entries().empty()) {
    throw Error(damage.errors().front()).with_hint("No tensor is intact");
  }
  Traits traits = intact.traits();

  const bool complete = damage.knows_all_names() && !traits.partial;
  if (damage.has_unchecked_values()) {
    traits.notes.emplace_back(
        "the values have no checksums: what is kept is all there, but unchecked");
  }
  return {Checkpoint({intact.all_entries().begin(), intact.all_entries().end()}, std::move(traits)),
          problems_in(damage), complete};
}

}  // namespace tensorgraft
