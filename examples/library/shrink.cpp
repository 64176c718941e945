#include <snugfit/snugfit.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: shrink MODEL OUTPUT\n";
    return 2;
  }
  try {
    std::cout << snugfit::to_text(snugfit::compress(words[1], words[2], {.scheme = "int4"}));
  } catch (const snugfit::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
