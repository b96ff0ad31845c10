#include "embeddings/publish/cluster_work.h"

#include <algorithm>

#include "base/json_writer.h"

namespace tensorgraft::embeddings {
namespace {

constexpr std::uint64_t least_range_bytes = 1 << 20;
constexpr std::uint64_t largest_range_bytes = 256 << 20;
constexpr std::uint64_t ample_ranges = 64;

constexpr std::string_view count_step = "count";
constexpr std::string_view compare_step = "compare";
constexpr std::string_view write_step = "write";
constexpr std::string_view read_step = "read";

/// Of whole keys.
std::vector<RowRange> ranges_of(const Manifest& manifest) {
  const std::uint64_t bytes =
      std::clamp(manifest.bytes() / ample_ranges, least_range_bytes, largest_range_bytes);
  std::vector<RowRange> ranges;
  for (std::size_t id = 0; id < manifest.tables.size(); ++id) {
    const StoredTable& table = manifest.tables[id];
    const std::int64_t step =
        std::max<std::int64_t>(bytes / table.value_bytes(), 1) * table.rows_per_key;
    for (std::int64_t first = 0; first < table.rows; first += step) {
      ranges.push_back({id, first, std::min(first + step, table.rows)});
    }
  }
  return ranges;
}

class ClusterRowWork final : public RowWork {
 public:
  ClusterRowWork(const Cluster& cluster, const Manifest& manifest, const JobOptions& job)
      : cluster_(cluster), manifest_(manifest), job_(job), ranges_(ranges_of(manifest)) {}

  std::uint64_t count_missing() override { return total_of(run(count_step)); }

  std::uint64_t count_unwritten() override {
    has_compared_ = true;
    return total_of(run(compare_step));
  }

  std::uint64_t write(const Claim& claim, const ServerHealth& /*health*/) override {
    const std::vector<Json> answers = run(write_step, claim.token());
    std::vector<std::uint32_t> checksums(manifest_.tables.size());
    for (std::size_t i = 0; i < ranges_.size(); ++i) {
      checksums[ranges_[i].table] ^= answers[i].at("crc32c").integer();
    }
    require_checksums(manifest_, checksums);
    return total_of(answers);
  }

  void read_back(bool /*all*/) override { run(read_step); }

  bool was_disturbed() const override { return was_disturbed_; }

 private:
  std::vector<Json> run(std::string_view step, const std::string& token = "") {
    JsonWriter details(0);
    details.begin_object().key("version").string(manifest_.version).key("token").string(token);
    details.key("sequence").integer(manifest_.sequence).key("resumed").boolean(has_compared_);
    details.key("started").integer(manifest_.started);
    details.key("created").integer(manifest_.created.time_since_epoch().count()).end();
    std::vector<Json> answers =
        run_step(cluster_, step, details.finish(), ranges_, manifest_, job_);
    for (const Json& answer : answers) was_disturbed_ |= answer.at("disturbed").boolean();
    return answers;
  }

  static std::uint64_t total_of(const std::vector<Json>& answers) {
    std::uint64_t total = 0;
    for (const Json& answer : answers) total += answer.at("count").integer();
    return total;
  }

  const Cluster& cluster_;
  const Manifest& manifest_;
  const JobOptions& job_;
  std::vector<RowRange> ranges_;
  bool has_compared_ = false;
  bool was_disturbed_ = false;
};

}  // namespace

std::unique_ptr<RowWork> cluster_row_work(const Cluster& cluster, const Manifest& manifest,
                                          const JobOptions& job) {
  return std::make_unique<ClusterRowWork>(cluster, manifest, job);
}

std::string work_on_range(const Json& task, std::span<const SourceTable> tables,
                          const std::string& url, const ExportOptions& options) {
  const Json& details = task.at("details");
  Manifest manifest = lay_out_all(tables, options.layout);
  manifest.version = details.at("version").string();
  manifest.sequence = details.at("sequence").integer();
  manifest.started = details.at("started").integer();
  manifest.created += std::chrono::seconds(details.at("created").integer());
  manifest.ttl = options.ttl;
  VersionStore store(url, options.redis);
  const Changes whole_tables;
  LocalRowWork work(tables, manifest, whole_tables, store, options, range_of(task, manifest));

  const std::string_view step = task.at("step").string();
  std::uint64_t count = 0;
  if (step == count_step) count = work.count_missing();
  if (step == compare_step) count = work.count_unwritten();
  if (step == read_step) work.read_back(false);
  if (step == write_step) {
    const Claim claim = Claim::shared(store, manifest, std::string(details.at("token").string()));
    if (details.at("resumed").boolean()) work.count_unwritten();
    count = work.write(claim, ServerHealth(store.client()));
    claim.require_held(store.client());
  }
  JsonWriter json(0);
  json.begin_object().key("count").integer(count).key("crc32c").integer(work.checksum_of_range());
  json.key("disturbed").boolean(work.was_disturbed() || store.client().was_disturbed());
  return json.end().finish();
}

}  // namespace tensorgraft::embeddings
