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
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;

  explicit Cache(size_t capacity) : capacity_(capacity) {}

  // Null if there is no entry. A value stays valid after it has been forgotten.
  template <class Lookup>
  std::shared_ptr<Value> find(const Lookup& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  std::shared_ptr<Value> put(const Key& key, std::shared_ptr<Value> value) {
    const std::lock_guard lock(mutex_);
    const auto [slot, is_new] = index_.try_emplace(key);
    if (!is_new) entries_.erase(slot->second);
    slot->second = entries_.emplace(entries_.begin(), key, value);
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    index_.clear();
    entries_.clear();
  }

  // Most recently used first.
  Entries entries() const {
    const std::lock_guard lock(mutex_);
    return entries_;
  }

 private:
  const size_t capacity_;
  mutable std::mutex mutex_;
  Entries entries_;
  std::map<Key, typename Entries::iterator, std::less<>> index_;
};

}  // namespace myops::plan
