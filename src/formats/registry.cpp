#include <array>

#include "formats/archive/archive.h"
#include "formats/flax/flax.h"
#include "formats/gguf/gguf.h"
#include "formats/hdf5/hdf5.h"
#include "formats/huggingface/huggingface.h"
#include "formats/numpy/numpy.h"
#include "formats/onnx/onnx.h"
#include "formats/orbax/orbax.h"
#include "formats/reader.h"
#include "formats/safetensors/safetensors.h"
#include "formats/spec/spec.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/torch/torch.h"
#include "formats/writer.h"

namespace tensorgraft {

std::span<const FormatReader> format_readers() {
  static const std::array readers{
      // Before Hugging Face, which takes any file with a `weight_map` for its own.
      hdf5::reader(),
      huggingface::reader(),
      // Before TensorFlow, which takes any file called `checkpoint` for its own.
      orbax::reader(),
      flax::reader(),
      tensorflow::reader(),
      torch::dcp_reader(),
      torch::ranks_reader(),
      safetensors::ranks_reader(),
      numpy::npz_reader(),
      torch::reader(),
      torch::pt2_reader(),
      numpy::npy_reader(),
      gguf::reader(),
      safetensors::reader(),
      spec::reader(),
      // Before the reader of `.meta` graphs, which reads a whole file to tell.
      tensorflow::frozen_reader(),
      tensorflow::meta_reader(),
      // After every format that is a zip archive itself.
      archive::reader(),
      torch::pickle_reader(),
      onnx::reader(),
  };
  return readers;
}

std::span<const FormatWriter> format_writers() {
  // The first is also the output for formats that are only read.
  static const std::array writers{
      safetensors::writer(),       tensorflow::writer(), torch::writer(),      numpy::npz_writer(),
      torch::dcp_writer(),         hdf5::keras_writer(), hdf5::plain_writer(), onnx::writer(),
      tensorflow::frozen_writer(), flax::writer()};
  return writers;
}

}  // namespace tensorgraft
