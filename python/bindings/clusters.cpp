// The command, and the two sides of a job on a cluster. tensorgraft._cluster moves the tasks.

#include "callbacks.h"
#include "cli/run.h"
#include "io/opened_files.h"
#include "output/save.h"

namespace tensorgraft::python {
namespace {

using Finished = std::vector<std::pair<std::size_t, std::string>>;

/// `start` takes the messages, and returns a generator. That yields at short intervals the numbers
/// and the answers of the tasks that have finished since.
Cluster cluster_of(nb::object start, std::string identity) {
  return {std::move(identity), [start = shared(std::move(start))](
                                   const std::vector<ClusterTask>& tasks, const JobOptions& job) {
            std::vector<std::string> messages;
            Progress progress;
            for (const auto& [message, bytes] : tasks) {
              messages.push_back(message);
              progress.total_bytes += bytes;
            }
            const auto batches = in_python([&] { return shared((*start)(messages)); });
            std::vector<std::string> answers(tasks.size());
            for (std::size_t left = tasks.size(); left > 0;) {
              for (auto& [number, answer] :
                   in_python([&] { return nb::cast<Finished>(batches->attr("__next__")()); })) {
                answers[number] = std::move(answer);
                progress.done_bytes += tasks[number].bytes;
                --left;
              }
              if (job.on_progress) job.on_progress(progress);
            }
            return answers;
          }};
}

int run_command(const std::vector<std::string>& words, const nb::object& connect) {
  const nb::gil_scoped_release released;
  return cli::run(words, {.connect = [&](const std::string& address, const std::string& identity) {
                    return in_python([&] { return nb::cast<Cluster>(connect(address, identity)); });
                  }});
}

void bind_workers(nb::module_& module) {
  nb::class_<BoundTaskRunner>(module, "TaskRunner")
      .def(
          "__call__",
          [](const BoundTaskRunner& self, const std::string& task) { return self.run(task); },
          WithoutGil());
  module.def(
      "plan_tasks",
      [](const std::vector<std::string>& words) {
        auto [runner, identity] = cli::plan_tasks(words);
        return std::pair(BoundTaskRunner{std::move(runner)}, identity);
      },
      WithoutGil());
  module.def("with_opened_files", [](const nb::object& call) {
    const OpenedFiles opened;
    const nb::object result = call();
    return std::pair(result, opened.digest());
  });
  module.def("worker_disagrees", [] { throw worker_disagrees(); });
}

}  // namespace

void bind_clusters(nb::module_& module) {
  nb::class_<Cluster>(module, "Cluster");  // NOLINT(bugprone-unused-raii)
  module.def("cluster", cluster_of);
  module.def("run_command", run_command);
  bind_workers(module);
  bind_planned_job<SaveResult>(module, "PlannedSave", [](SaveResult done) { return done; });
  module.def("plan_save", plan_save, WithoutGil());
}

}  // namespace tensorgraft::python
