#include "embeddings/row_tasks.h"

#include "base/json_writer.h"

namespace tensorgraft::embeddings {

std::vector<Json> run_step(const Cluster& cluster, std::string_view step, std::string_view details,
                           std::span<const RowRange> ranges, const Manifest& manifest,
                           const JobOptions& job) {
  std::vector<ClusterTask> tasks;
  for (const auto& [table, first, end] : ranges) {
    JsonWriter json(0);
    json.begin_object().key("step").string(step).key("details").literal(details);
    json.key("table").integer(table).key("first").integer(first).key("end").integer(end).end();
    const std::uint64_t bytes = (end - first) * row_bytes(manifest.tables[table]);
    tasks.push_back({json.finish(), bytes});
  }
  std::vector<Json> answers;
  for (const std::string& answer : cluster.run(tasks, job)) answers.push_back(Json::parse(answer));
  return answers;
}

RowRange range_of(const Json& task, const Manifest& manifest) {
  const RowRange range{static_cast<std::size_t>(task.at("table").integer()),
                       task.at("first").integer(), task.at("end").integer()};
  if (range.table >= manifest.tables.size() || range.end > manifest.tables[range.table].rows) {
    throw worker_disagrees();
  }
  return range;
}

}  // namespace tensorgraft::embeddings
