#include <algorithm>
#include <exception>

#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/packet.h>

namespace encore::internal {
namespace {

enum class Ending { well, error, out_of_memory };

struct Word {
  Ending ending = Ending::well;
  std::string purpose;
  /// The result, or the error's text.
  std::string text;
};

Word word_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const OutOfMemory& error) {
    return {Ending::out_of_memory, "", error.what()};
  } catch (const std::bad_alloc&) {
    return {Ending::out_of_memory, "", "out of memory on the host"};
  } catch (const std::exception& error) {
    return {Ending::error, "", error.what()};
  } catch (...) {
    return {Ending::error, "", "an exception of an unknown type"};
  }
}

/// Null if all is well.
std::exception_ptr first_failure(const std::vector<Word>& words) {
  for (size_t rank = 0; rank < words.size(); ++rank) {
    if (words[rank].ending == Ending::well) continue;
    const std::string text = message("replica ", rank, ": ", words[rank].text);
    return words[rank].ending == Ending::error ? std::make_exception_ptr(Error(text))
                                               : std::make_exception_ptr(OutOfMemory(text));
  }
  for (size_t rank = 1; rank < words.size(); ++rank) {
    if (words[rank].purpose == words[0].purpose) continue;
    return std::make_exception_ptr(
        Error(message("replica 0 is ", words[0].purpose, " while replica ", rank, " is ",
                      words[rank].purpose, ": every replica must make the same calls")));
  }
  return nullptr;
}

}  // namespace

std::vector<std::string> agree(nn::Communicator& replicas, const std::string& purpose,
                               const std::function<std::string()>& work) {
  if (replicas.size() == 1) return {work ? work() : ""};
  // A failure that all know of passes through the outer calls without another exchange, since the
  // replicas may have met it at different depths.
  static thread_local std::exception_ptr known_to_all;
  std::exception_ptr failure;
  Word own{Ending::well, purpose, ""};
  try {
    if (work) own.text = work();
  } catch (...) {
    failure = std::current_exception();
    if (failure == known_to_all) throw;
    own = word_of(failure);
  }
  std::vector<Word> words;
  for (const std::string& part : replicas.gather(pack(own.ending, own.purpose, own.text))) {
    Word& word = words.emplace_back();
    unpack(part, word.ending, word.purpose, word.text);
  }
  if (!failure) failure = first_failure(words);
  if (failure) std::rethrow_exception(known_to_all = failure);
  std::vector<std::string> results;
  results.reserve(words.size());
  for (Word& word : words) results.push_back(std::move(word.text));
  return results;
}

void broadcast(nn::Communicator& replicas, const Tensors& tensors) {
  if (replicas.size() == 1) return;
  or_abort(replicas, [&] {
    for (const Tensor& x : tensors) {
      if (x.device() == meta()) continue;
      if (replicas.rank() == 0) {
        for_host_parts(x, [&](std::span<std::byte> part) { replicas.broadcast(part); });
        continue;
      }
      PieceWriter writer(x);
      std::vector<std::byte> part;
      for (int64_t done = 0; done < x.bytes(); done += host_part_bytes) {
        part.resize(std::min(host_part_bytes, x.bytes() - done));
        replicas.broadcast(part);
        writer.append(part);
      }
    }
  });
}

void or_abort(nn::Communicator& replicas, const std::function<void()>& calls) {
  try {
    calls();
  } catch (const std::exception& error) {
    replicas.abort(message("replica ", replicas.rank(), ": ", error.what()));
  }
}

}  // namespace encore::internal
