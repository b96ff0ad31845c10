#include "tensorgraft/checkpoint_reader.h"

#include "base/errors.h"
#include "base/text.h"
#include "formats/drop_in.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/paths.h"
#include "formats/tensorflow/protos.h"
#include "formats/tensorflow/tensorflow.h"
#include "tensorgraft/files.h"

namespace tensorgraft {
namespace {

/// Also opens a bundle whose data files are missing, since people list an index alone.
Checkpoint open_at_least_index(const std::string& path) {
  try {
    return open(path);
  } catch (const Error&) {
    // As in TensorFlow, missing data is an error only once it is read.
    Damage damage;
    const std::optional<Path> prefix = tensorflow::locate_prefix(Candidate(Path(path)));
    if (!prefix || !prefix->plus(tensorflow::index_suffix).is_file()) throw;
    Contents contents = tensorflow::read_bundle(*prefix, damage);
    return Checkpoint(std::move(contents.entries), std::move(contents.traits));
  }
}

const Entry* find_stored(const Checkpoint& checkpoint, const std::string& name) {
  const Entry* entry = checkpoint.find(name);
  return entry != nullptr && !entry->implied ? entry : nullptr;
}

std::string enum_name_of(DType dtype) {
  if (dtype == DType::float32) return "DT_FLOAT";
  if (dtype == DType::float64) return "DT_DOUBLE";
  if (dtype == DType::float16) return "DT_HALF";
  if (dtype == DType::float4_e2m1fn_x1) return "DT_FLOAT4_E2M1FN";
  std::string name = "DT_";
  for (const char c : name_of(dtype)) name += c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c;
  return name;
}

}  // namespace

int tensorflow_dtype_number(DType dtype) { return tensorflow::number_of(dtype).value_or(0); }

std::pair<std::string, std::string> latest_in_state_file(const std::string& path) {
  return tensorflow::latest_in_state_file(Path(path), tensorflow::Reach::anywhere);
}

CheckpointReader::CheckpointReader(const std::string& path)
    : checkpoint_(open_at_least_index(path)) {}

bool CheckpointReader::HasTensor(const std::string& name) const {
  return find_stored(checkpoint_, name) != nullptr;
}

LoadedTensor CheckpointReader::GetTensor(const std::string& name) const {
  const Tensor& tensor = checkpoint_.at(name).tensor;
  LoadedTensor loaded{tensor.dtype(), tensor.shape(), {}, {}};
  if (holds_strings(tensor.dtype())) {
    loaded.strings = tensor.read_strings();
  } else {
    loaded.bytes.resize(tensor.bytes());
    tensor.read(loaded.bytes);
  }
  return loaded;
}

std::map<std::string, Shape> CheckpointReader::GetVariableToShapeMap() const {
  std::map<std::string, Shape> shapes;
  for (const Entry& entry : checkpoint_.entries()) shapes.emplace(entry.name, entry.tensor.shape());
  return shapes;
}

std::map<std::string, DType> CheckpointReader::GetVariableToDataTypeMap() const {
  std::map<std::string, DType> dtypes;
  for (const Entry& entry : checkpoint_.entries()) dtypes.emplace(entry.name, entry.tensor.dtype());
  return dtypes;
}

std::string CheckpointReader::DebugString() const {
  const auto* extras = extras_of<tensorflow::TensorFlowExtras>(checkpoint_);
  const bool counts_slices = extras != nullptr && extras->is_v1;
  std::string text;
  for (const Entry& entry : checkpoint_.entries()) {
    std::string shape = to_string(entry.tensor.shape());
    std::erase(shape, ' ');
    text += formatted("{} ({}) {}", entry.name, enum_name_of(entry.tensor.dtype()), shape);
    if (counts_slices && !entry.partitions.empty())
      text += formatted(", {} slices", entry.partitions.size());
    text += '\n';
  }
  return text;
}

}  // namespace tensorgraft
