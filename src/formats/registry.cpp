#include <array>

#include "formats/format.h"
#include "formats/huggingface/folder.h"
#include "formats/safetensors/safetensors.h"
#include "formats/spec/spec.h"
#include "formats/tensorflow/tensorflow.h"

namespace tensorgraft {

std::span<const FormatReader> format_readers() {
  static const std::array readers{
      huggingface::reader(), tensorflow::reader(),      safetensors::reader(),
      spec::reader(),        tensorflow::meta_reader(),
  };
  return readers;
}

std::span<const FormatWriter> format_writers() {
  // The first is also the output for formats that are only read.
  static const std::array writers{safetensors::writer(), tensorflow::writer()};
  return writers;
}

}  // namespace tensorgraft
