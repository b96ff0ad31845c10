// The code and the subfolders that the configs of a model folder refer to.

#include <algorithm>
#include <set>

#include "base/names.h"
#include "base/text.h"
#include "formats/folder_files.h"
#include "formats/folder_json.h"
#include "formats/folder_weights.h"

namespace tensorgraft::model_folder {
namespace {

constexpr int deepest_subfolder = 4;
/// How much of a Python file is searched for imports.
constexpr std::uint64_t searched_code_bytes = 16 << 20;

/// `a` for `from .a import b`, and both for `from . import (a, b)`.
std::vector<std::string> relative_imports_in(std::string_view code) {
  std::vector<std::string> modules;
  for (std::size_t at = 0; (at = code.find("from .", at)) != std::string_view::npos;) {
    at += std::string_view("from .").size();
    const std::string_view line = code.substr(at, code.find('\n', at) - at);
    if (!line.starts_with(" import")) {
      modules.emplace_back(line.substr(0, line.find(' ')));
      continue;
    }
    std::string names(contains(line, "(") ? code.substr(at, code.find(')', at) - at) : line);
    std::ranges::replace_if(
        names, [](char c) { return c == ',' || c == '(' || c == '\n' || c == '\r'; }, ' ');
    for (const std::string_view name : split(names, ' ')) modules.emplace_back(name);
  }
  return modules;
}

/// Follows a folder's configs, and the imports of the code that they name.
class NamedFiles {
 public:
  void add_named_in(const Path& folder, const std::string& prefix, int depth) {
    for (const std::string& name : folder.list()) {
      if (!name.ends_with("config.json") || !is_own_file(name)) continue;
      with_json(folder.child(name),
                [&](const Json& config) { add_code_in(config, false, folder, prefix); });
    }
    with_json(folder.child("modules.json"), [&](const Json& modules) {
      for (const Json& module : modules.array()) {
        if (const Json* path = module.find("path"))
          add_subfolder(folder, prefix, path->string(), depth);
        if (const Json* type = module.find("type")) add_class(folder, prefix, type->string());
      }
    });
    // A router of sentence-transformers has a subfolder for each of its modules.
    with_json(folder.child("router_config.json"), [&](const Json& router) {
      for (const Json& type : router.at("types").object())
        add_subfolder(folder, prefix, type.key(), depth);
    });
    with_json(folder.child(pipeline_index_name), [&](const Json& index) {
      // A component's library may be a file in its subfolder.
      for (const Json& item : index.object()) {
        if (item.type() != Json::Type::array || item.array().empty() ||
            item.array()[0].type() != Json::Type::string)
          continue;
        add_module(
            folder, prefix,
            child_of(item.key() == "_class_name" ? "" : item.key(), item.array()[0].string(), '.'));
      }
    });
    // A processor keeps each further tokenizer in a subfolder.
    for (const std::string& name : folder.list()) {
      if (name.ends_with("_tokenizer")) add_subfolder(folder, prefix, name, depth);
    }
    add_module(folder, prefix, "custom_generate.generate");
    const Path templates = folder.child("additional_chat_templates");
    for (const std::string& name : templates.list()) {
      if (name.ends_with(".jinja")) add(templates, prefix + templates.name() + "/", name);
    }
  }

  std::set<std::string> names;

 private:
  bool add(const Path& folder, const std::string& prefix, const std::string& name) {
    return is_plain_file_name(name) && folder.child(name).is_file() &&
           names.insert(prefix + name).second;
  }

  /// The weights in a subfolder are no part of the checkpoint, and are copied as they are.
  void add_subfolder(const Path& folder, const std::string& prefix, const std::string& name,
                     int depth) {
    if (!is_plain_file_name(name) || depth == deepest_subfolder) return;
    const Path subfolder = folder.child(name);
    const std::string inner = prefix + name + "/";
    for (const std::string& file : subfolder.list()) {
      const std::optional<WeightNames> weights = WeightNames::of(file);
      for (const std::string& own :
           weights ? weights->files_in(subfolder) : std::vector<std::string>())
        add(subfolder, inner, own);
      if (is_own_file(file)) add(subfolder, inner, file);
    }
    add_named_in(subfolder, inner, depth + 1);
  }

  void add_code_in(const Json& value, bool names_classes, const Path& folder,
                   const std::string& prefix) {
    if (value.type() == Json::Type::string && names_classes)
      add_class(folder, prefix, value.string());
    if (value.type() != Json::Type::object && value.type() != Json::Type::array) return;
    for (const Json& item : value.type() == Json::Type::object ? value.object() : value.array()) {
      add_code_in(item,
                  names_classes || item.key() == "auto_map" || item.key() == "custom_pipelines",
                  folder, prefix);
    }
  }

  /// `modeling_x.XModel`, perhaps behind `repository--`.
  void add_class(const Path& folder, const std::string& prefix, std::string_view reference) {
    const std::size_t dashes = reference.rfind("--");
    add_module(folder, prefix,
               parent_of(reference.substr(dashes == std::string_view::npos ? 0 : dashes + 2), '.'));
  }

  void add_module(const Path& folder, const std::string& prefix, std::string_view module) {
    if (const std::size_t dot = module.find('.'); dot != std::string_view::npos) {
      const std::string package(module.substr(0, dot));
      if (!is_plain_file_name(package) || std::ranges::count(prefix, '/') >= deepest_subfolder)
        return;
      for (const std::string_view inner : {std::string_view("__init__"), module.substr(dot + 1)})
        add_module(folder.child(package), prefix + package + "/", inner);
      return;
    }
    const std::string file = std::string(module) + ".py";
    if (module.empty() || !add(folder, prefix, file)) return;
    const SourcePtr source = folder.child(file).open();
    const std::string code = source->read_string(0, std::min(source->size(), searched_code_bytes));
    for (const std::string& imported : relative_imports_in(code))
      add_module(folder, prefix, imported);
  }
};

}  // namespace

std::vector<std::string> files_named_by_configs(const Path& folder) {
  NamedFiles found;
  found.add_named_in(folder, "", 0);
  return {found.names.begin(), found.names.end()};
}

}  // namespace tensorgraft::model_folder
