#include "output/file_tasks.h"

#include <algorithm>

#include "base/errors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "codec/json.h"
#include "codec/text_file.h"
#include "io/damage.h"
#include "io/worker_staging.h"
#include "kernels/sha256.h"

namespace tensorgraft {
namespace {

constexpr std::size_t notes_at_once = 64;

/// A task's answer. The worker also leaves it as the staged file's note, for a later run.
struct Receipt {
  /// The cluster's identity and the file's fingerprint. A note of another job is ignored.
  std::string job;
  std::string ticket;
  std::vector<std::int64_t> checksums;
  Overflows overflows;

  std::string serialize() const {
    JsonWriter json(0);
    json.begin_object().key("job").string(job).key("ticket").string(ticket);
    json.key("checksums").integers(checksums).key("overflows").begin_object();
    for (const auto& [name, count] : overflows) json.key(name).integer(count);
    return json.end().end().finish();
  }

  static Receipt parse(std::string_view text) {
    const Json json = Json::parse(text);
    Receipt receipt{std::string(json.at("job").string()),
                    std::string(json.at("ticket").string()),
                    json.at("checksums").integers(),
                    {}};
    for (const Json& item : json.at("overflows").object()) {
      receipt.overflows.emplace(item.key(), item.integer());
    }
    return receipt;
  }
};

std::string fingerprint_of(const OutputFile& file) {
  Sha256 hash;
  file.segments.describe_layout([&](Bytes bytes) { hash.add(bytes); });
  return hash.hex();
}

class Driver {
 public:
  Driver(const Destination& destination, Output& output, const Cluster& cluster)
      : worker_staging_(destination.directory, destination.name),
        output_(output),
        cluster_(cluster) {}

  /// Returns how many of the files an earlier run had finished.
  std::size_t write(std::span<const OutputFile* const> files, const JobOptions& job,
                    Overflows& overflows) {
    const Path& folder = worker_staging_.folder();
    if (!folder.is_remote()) folder.files().make_directory(folder.text());
    std::vector<std::pair<const OutputFile*, Receipt>> finished;
    std::vector<const OutputFile*> wanted;
    std::vector<ClusterTask> tasks;
    const bool has_notes = !folder.list().empty();
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (has_notes && i % notes_at_once == 0) prefetch_notes(files.subspan(i));
      const OutputFile* file = files[i];
      const std::string fingerprint = fingerprint_of(*file);
      if (std::optional<Receipt> receipt =
              earlier_receipt(*file, cluster_.identity + fingerprint)) {
        finished.emplace_back(file, std::move(*receipt));
        continue;
      }
      JsonWriter json(0);
      json.begin_object().key("file").string(file->name).key("fingerprint").string(fingerprint);
      json.key("identity").string(cluster_.identity).end();
      tasks.push_back({json.finish(), file->segments.size()});
      wanted.push_back(file);
    }

    const std::vector<std::string> answers = run(tasks, job);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      finished.emplace_back(wanted[i], Receipt::parse(answers[i]));
    }
    for (const auto& [file, receipt] : finished) {
      file->segments.set_checksums(receipt.checksums);
      for (const auto& [name, count] : receipt.overflows) overflows[name] += count;
      output_.adopt({file->name, receipt.ticket}, file->stage);
    }
    return files.size() - wanted.size();
  }

 private:
  void prefetch_notes(std::span<const OutputFile* const> files) const {
    std::vector<std::string> paths;
    for (const OutputFile* file : files.first(std::min(files.size(), notes_at_once))) {
      paths.push_back(worker_staging_.note_of(file->name).text());
    }
    worker_staging_.folder().files().prepare(paths);
  }

  std::optional<Receipt> earlier_receipt(const OutputFile& file, const std::string& job) const {
    const Path note = worker_staging_.note_of(file.name);
    if (!note.is_file()) return std::nullopt;
    try {
      Receipt receipt = Receipt::parse(read_text(*note.open()));
      if (receipt.job == job &&
          worker_staging_.holds({file.name, receipt.ticket}, file.segments.size())) {
        return receipt;
      }
    } catch (const Error& error) {
      if (!is_damage(error)) throw;
    }
    return std::nullopt;
  }

  std::vector<std::string> run(const std::vector<ClusterTask>& tasks, const JobOptions& job) const {
    try {
      return cluster_.run(tasks, job);
    } catch (Error& error) {
      const Path& folder = worker_staging_.folder();
      if (folder.files().remove(folder.text())) throw;
      error.with_hint(formatted("Any finished files are kept through {}, and a rerun skips them",
                                printable(folder.text())));
      throw;
    }
  }

  WorkerStaging worker_staging_;
  Output& output_;
  const Cluster& cluster_;
};

std::string write_staged(const OutputFile& file, const WorkerStaging& staging,
                         const SaveOptions& options, std::string job) {
  Receipt receipt{std::move(job), {}, {}, {}};
  const std::uint64_t size = file.segments.size();
  // Shares of a checksum add up, so those of an earlier attempt must go.
  file.segments.set_checksums(std::vector<std::int64_t>(file.segments.checksums().size()));
  receipt.ticket =
      staging.write(file.name, size, {options.sync, options.job.max_memory}, [&](Sink& sink) {
        Engine engine(options.job, size);
        file.segments.write(sink, engine, receipt.overflows);
        engine.verify();
      });
  receipt.checksums = file.segments.checksums();
  staging.put_note(file.name, receipt.serialize());
  return receipt.serialize();
}

}  // namespace

Overflows write_on_cluster(std::span<const OutputFile* const> files, const Destination& destination,
                           Output& output, const Cluster& cluster, const JobOptions& job,
                           std::vector<std::string>& notes) {
  Overflows overflows;
  Driver driver(destination, output, cluster);
  if (const std::size_t skipped = driver.write(files, job, overflows); skipped > 0) {
    notes.push_back(formatted("{} of {} had been finished by an earlier run", skipped,
                              counted(files.size(), "file")));
  }
  return overflows;
}

TaskRunner file_tasks(WritePlan plan, const Destination& destination, const SaveOptions& options,
                      std::shared_ptr<const void> inputs) {
  return [plan = std::make_shared<const WritePlan>(std::move(plan)), inputs = std::move(inputs),
          staging = WorkerStaging(destination.directory.absolute(), destination.name),
          options](const std::string& message) {
    const Json task = Json::parse(message);
    const auto file = std::ranges::find(plan->files, task.at("file").string(), &OutputFile::name);
    const std::string fingerprint(task.at("fingerprint").string());
    if (file == plan->files.end() || fingerprint_of(*file) != fingerprint) throw worker_disagrees();
    return write_staged(*file, staging, options,
                        std::string(task.at("identity").string()) + fingerprint);
  };
}

}  // namespace tensorgraft
