// Usage: warm_start examples/recsys/old examples/recsys/new warm/model.ckpt

#include <tensorgraft/tensorgraft.h>

#include <iostream>

namespace tg = tensorgraft;

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const tg::Graft graft(tg::open(argv[1]), tg::open(argv[2]),
                        {.edits = {{"rename-prefix", {"dnn/", "tower/"}}},
                         .exclude = {"tower/layer_2/*"},
                         .resize = {"*embedding_weights"}});
  std::cout << graft.render(tg::Rendering::text);
  tg::save(graft.result(), argv[3]);

  // TensorFlow's reader, without TensorFlow.
  const tg::CheckpointReader reader(argv[3]);
  if (!reader.HasTensor("head/kernel")) return 1;
  std::cout << reader.DebugString() << reader.GetVariableToShapeMap().size()
            << " tensors; head/kernel is "
            << name_of(reader.GetVariableToDataTypeMap().at("head/kernel")) << " and starts with "
            << reader.GetTensor("head/kernel").data<float>()[0] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
