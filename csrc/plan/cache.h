// A bounded, thread-safe map that forgets its least recently used entry.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace myops::plan {

template <class Key, class Value>
class Cache {
 public:
  explicit Cache(size_t capacity) : capacity_(capacity) {}

  // Returns the entry for `key`, made by `make()` if there is none. Other threads are not held up
  // while it is being made, and it stays valid after it has been forgotten.
  template <class Lookup, class Make>
  std::shared_ptr<Value> get(const Lookup& key, Make make) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = index_.find(key); found != index_.end()) {
        entries_.splice(entries_.begin(), entries_, found->second);
        return found->second->second;
      }
    }
    std::shared_ptr<Value> value = make();
    const std::lock_guard lock(mutex_);
    const auto [slot, is_new] = index_.try_emplace(Key(key));
    if (!is_new) return slot->second->second;
    slot->second = entries_.emplace(entries_.begin(), slot->first, value);
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;  // most recent first

  const size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::map<Key, typename Entries::iterator, std::less<>> index_;
};

}  // namespace myops::plan
