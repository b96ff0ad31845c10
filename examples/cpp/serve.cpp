// Prints the mean row of each line of ids on stdin, from the version that is live at that moment.
//
//     serve redis://localhost TABLE

#include <tensorgraft/embeddings.h>
#include <tensorgraft/error.h>

#include <array>
#include <iostream>
#include <iterator>
#include <sstream>

namespace embeddings = tensorgraft::embeddings;

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: serve URL TABLE\n";
    return 2;
  }
  try {
    const auto reader = embeddings::Reader::following(words[1]);
    for (std::string line; std::getline(std::cin, line);) {
      std::istringstream numbers(line);
      const std::vector<std::int64_t> ids(std::istream_iterator<std::int64_t>{numbers}, {});
      const embeddings::Rows rows = reader.lookup(words[2], ids);
      const std::array<std::int64_t, 1> one_bag{0};
      std::cout << rows.version;
      for (const float value : pool(rows, one_bag, embeddings::Pooling::mean).values)
        std::cout << ' ' << value;
      std::cout << '\n' << std::flush;
    }
  } catch (const tensorgraft::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
