#include <algorithm>

#include "audit/rules.h"
#include "base/errors.h"
#include "bindings.h"
#include "checkpoint/describe.h"
#include "checkpoint/extras.h"
#include "checkpoint/naming.h"
#include "checkpoint/settings.h"
#include "codec/json.h"
#include "formats/hub_cache.h"
#include "formats/keras_config.h"
#include "render/notebook.h"
#include "tensorgraft/edit.h"
#include "tensorgraft/files.h"
#include "tensorgraft/inspect.h"

namespace tensorgraft::python {
namespace {

using Metadata = std::map<std::string, std::string>;
using Parts = std::vector<std::pair<Shape, Shape>>;

Entry make_entry(const std::string& name, const Tensor& tensor, std::uint32_t tie,
                 const Parts& parts) {
  Entry entry{.name = name, .tensor = tensor, .tie = tie, .origin = name};
  for (const auto& [start, size] : parts) entry.partitions.push_back({{start, size}});
  return entry;
}

/// `config` is the text of a model's config.json, or empty.
Checkpoint from_entries(std::vector<Entry> entries, const std::string& config) {
  const SettingsPtr settings =
      config.empty() ? nullptr : settings_in(Json::parse(config), "config.json");
  describe(entries, settings.get());
  const char separator = separator_in(entries);
  return Checkpoint(std::move(entries), {.separator = separator, .settings = settings});
}

std::vector<Entry> copy_of_entries(const Checkpoint& checkpoint) {
  return {checkpoint.all_entries().begin(), checkpoint.all_entries().end()};
}

/// With the facts of `described`, for the entries that it has too.
Checkpoint with_facts_of(const Checkpoint& checkpoint, const Checkpoint& described) {
  std::vector<Entry> entries = copy_of_entries(checkpoint);
  for (Entry& entry : entries) {
    const Entry* other = described.find(entry.name);
    if (other != nullptr && other->tensor.shape() == entry.tensor.shape() &&
        other->variable == entry.variable)
      entry.facts = other->facts;
  }
  return Checkpoint(std::move(entries), checkpoint.traits());
}

/// `classes` says, for the weights whose layer's class shows it, whether each is a table.
Checkpoint with_known_tables(const Checkpoint& checkpoint,
                             const std::map<std::string, bool>& classes) {
  std::vector<Entry> entries = copy_of_entries(checkpoint);
  for (Entry& entry : entries) {
    if (const auto known = classes.find(entry.name); known != classes.end())
      change_facts(entry, [&](Facts& facts) { facts.is_table = known->second; });
  }
  return Checkpoint(std::move(entries), checkpoint.traits());
}

Checkpoint with_metadata(const Checkpoint& checkpoint, Metadata metadata) {
  Traits traits = checkpoint.traits();
  traits.metadata = std::move(metadata);
  return Checkpoint(copy_of_entries(checkpoint), std::move(traits));
}

Checkpoint with_automatic_names(const Checkpoint& checkpoint,
                                const std::vector<std::string>& stems) {
  const auto names = std::make_shared<AutomaticNames>();
  names->stems.insert(stems.begin(), stems.end());
  Traits traits = checkpoint.traits();
  traits.extras = names;
  return Checkpoint(copy_of_entries(checkpoint), std::move(traits));
}

/// Each layer has the names of its weights, and the text of its vocabulary if it has one.
using LiveLayers =
    std::map<std::string, std::pair<std::vector<std::string>, std::optional<std::string>>>;

Checkpoint with_live_config(const Checkpoint& checkpoint, const std::string& config,
                            const LiveLayers& live) {
  KerasLayers layers;
  for (const auto& [path, own] : live) {
    KerasLayer& layer = layers[path] = {own.first};
    if (own.second)
      layer.vocabulary = [tokens = memory_source(path, *own.second)] { return tokens; };
  }
  return with_keras_config(checkpoint, config, layers);
}

/// Throws while an edit's check is open for the tensor `name`, or without a name for any tensor.
void audit_read(const Checkpoint& checkpoint, const std::optional<std::string>& name,
                const std::vector<std::string>& accept) {
  Auditor auditor(accept);
  for (const Concern& concern : checkpoint.traits().concerns) {
    const std::vector<std::string>& tensors = concern.check.tensors;
    if (name ? std::ranges::count(tensors, *name) > 0 : !tensors.empty())
      check_concern(concern, auditor);
  }
  auditor.require_closed();
}

std::vector<std::string> names_of(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  names.reserve(checkpoint.entries().size());
  for (const Entry& entry : checkpoint.entries()) names.push_back(entry.name);
  return names;
}

/// Growing a large dict step by step takes a third of the time that filling it does. The call that
/// spares this is not in the stable ABI, and is not promised for later Pythons.
nb::dict dict_with_room([[maybe_unused]] Py_ssize_t size) {
#if !defined(Py_LIMITED_API) && PY_VERSION_HEX < 0x030e0000
  if (PyObject* dict = _PyDict_NewPresized(size)) return nb::steal<nb::dict>(dict);
  throw nb::python_error();
#else
  return {};
#endif
}

nb::dict shapes_of(const Checkpoint& checkpoint) {
  const nb::dict shapes = dict_with_room(std::ssize(checkpoint.entries()));
  // Equal shapes share a tuple, since each new one counts towards a garbage collection.
  std::map<Shape, nb::object> tuples;
  for (const Entry& entry : checkpoint.entries()) {
    nb::object& tuple = tuples[entry.tensor.shape()];
    if (!tuple) tuple = tuple_of(entry.tensor.shape());
    shapes[nb::cast(entry.name)] = tuple;
  }
  return shapes;
}

SaveOptions make_save_options(const std::string& format, std::uint64_t shard_size,
                              const std::optional<std::string>& ties, bool weights_only, bool force,
                              bool sync, bool dry_run, const JobOptions& job, bool link,
                              const std::vector<std::string>& accept, bool latest) {
  return {format,       shard_size, ties ? parse_ties(*ties) : Ties::as_stored,
          weights_only, force,      sync,
          dry_run,      job,        link,
          accept,       latest};
}

void bind_entries(nb::module_& module) {
  nb::class_<Entry>(module, "Entry")
      .def_ro("name", &Entry::name)
      .def_prop_ro("tensor", [](const Entry& self) { return self.tensor; })
      .def_ro("tie", &Entry::tie)
      .def_prop_ro("role", [](const Entry& self) { return std::string(name_of(self.role)); })
      .def_prop_ro("partitions", [](const Entry& self) {
        Parts parts;
        for (const Partition& partition : self.partitions)
          parts.emplace_back(partition.box.start, partition.box.size);
        return parts;
      });
  module.def("entry", make_entry);
}

void bind_saving(nb::module_& module) {
  nb::class_<SaveOptions>(module, "SaveOptions");  // NOLINT(bugprone-unused-raii)
  module.def("save_options", make_save_options, nb::arg("format"), nb::arg("shard_size"),
             nb::arg("ties").none(), nb::arg("weights_only"), nb::arg("force"), nb::arg("sync"),
             nb::arg("dry_run"), nb::arg("job"), nb::arg("link"), nb::arg("accept"),
             nb::arg("latest"));
  nb::class_<SaveResult>(module, "SaveResult")
      .def_ro("format", &SaveResult::format)
      .def_ro("path", &SaveResult::path)
      .def_ro("files", &SaveResult::files)
      .def_ro("tensors", &SaveResult::tensors)
      .def_ro("bytes", &SaveResult::bytes)
      .def_ro("notes", &SaveResult::notes)
      .def_ro("update_lost", &SaveResult::update_lost);
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  bind_entries(module);
  bind_saving(module);
  nb::class_<Edit>(module, "Edit").def(nb::init<std::string, std::vector<std::string>>());

  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "open", [](const std::string& path) { return open(path); }, WithoutGil())
      .def_static("of", from_entries, nb::arg("entries"), nb::arg("config") = "")
      .def_prop_ro("format", [](const Checkpoint& self) { return self.traits().format; })
      .def_prop_ro("path", [](const Checkpoint& self) { return self.traits().path; })
      .def_prop_ro("metadata", [](const Checkpoint& self) { return self.traits().metadata; })
      .def_prop_ro("notes", [](const Checkpoint& self) { return self.traits().notes; })
      .def("audit_read", audit_read, nb::arg("name").none(), nb::arg("accept"))
      .def("with_metadata", with_metadata)
      .def("with_facts_of", with_facts_of)
      .def("with_known_tables", with_known_tables)
      .def("with_automatic_names", with_automatic_names)
      .def("with_keras_config", with_live_config)
      .def("__len__", [](const Checkpoint& self) { return self.entries().size(); })
      .def("html", [](const Checkpoint& self) { return notebook_html(self); })
      .def("names", names_of)
      .def("shapes", shapes_of, nb::sig("def shapes(self) -> dict[str, tuple[int, ...]]"))
      .def("has",
           [](const Checkpoint& self, const std::string& name) {
             const Entry* entry = self.find(name);
             return entry != nullptr && !entry->implied;
           })
      .def("at", [](const Checkpoint& self, const std::string& name) { return self.at(name); })
      .def("tied_to",
           [](const Checkpoint& self, const std::string& name) {
             std::vector<std::string> names;
             for (const Entry* tied : self.tied_to(self.at(name))) {
               if (tied->name != name) names.push_back(tied->name);
             }
             return names;
           })
      .def(
          "edited",
          [](const Checkpoint& self, const std::vector<Edit>& edits) {
            return apply_edits(self, edits, Overflow::fail);
          },
          WithoutGil())
      .def(
          "listing",
          [](const Checkpoint& self, const std::vector<std::string>& globs, bool sha256, bool json,
             const JobOptions& job) {
            return render_list(self, json ? Rendering::json : Rendering::text,
                               {globs, sha256, job});
          },
          WithoutGil())
      .def(
          "tree",
          [](const Checkpoint& self, std::optional<unsigned> depth, bool fold) {
            return render_tree(self, Rendering::text, {depth, fold});
          },
          nb::arg("depth").none(), nb::arg("fold"));
  module.def("is_cached_model",
             [](const std::string& text) { return hub_cache::find(Path(text)).has_value(); });
}

}  // namespace tensorgraft::python
