# Spends its CPU time in stacks that are known in advance: known.rb SCENARIO,... SECONDS.
# Each method has only the callers that known.chains lists. The tests find lines by their comments.

def burn(rounds = 10_000)
  total = number = 0
  while number < rounds # burn's loop
    total += (number += 1) * number % 7 # burn's body
  end
  total
end

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def repeat(work, seconds)
  finish = cpu_time + seconds
  __send__(work) while cpu_time < finish
end

def heavy = burn(15_000)
def light = burn(5000)

def shares
  heavy
  light
end

def weigh = burn(2000)
def sort_row(row) = row.sort_by { weigh }
def through_c = [[3, 1, 2], [6, 5, 4]].each_entry { |row| sort_row(row) }

def in_fiber = burn

def fibers
  values = Enumerator.new { |out| 2.times { out << in_fiber } }
  2.times { values.next }
end

def in_block = burn

module Counting
  def 计算
    "text" =~ /x/
    [1].each { [2].each { in_block } }
  end
end

class Größe
  include Counting

  def self.build = new.计算
end

def classes = Größe.build

def descend(depth) = depth > 1 ? descend(depth - 1) : burn
def deep = descend(100)
def in_kernel = Random.urandom(1 << 18)

def in_first_thread = burn
def in_second_thread = burn

def threads(seconds)
  %i[in_first_thread in_second_thread].map { |work| Thread.new { repeat(work, seconds) } }.each(&:join)
end

def in_ractor = burn

def ractors(seconds)
  Warning[:experimental] = false
  Ractor.new(seconds) { |time| repeat(:in_ractor, time) }.take
end

def in_child = burn

def forks(seconds)
  Process.wait(fork { repeat(:in_child, seconds) })
end

def even = burn(40_000)
def odd = burn(40_000)

# The methods are freed in batches, and the next ones get their addresses.
def churn(seconds)
  finish = cpu_time + seconds
  number = 0
  while cpu_time < finish
    parity = (number += 1).odd? ? "odd" : "even"
    name = format("made_%06d_%s", number, parity.rjust(4, "_"))
    eval("def #{name} = #{parity}")
    send(name)
    Object.remove_method(name)
    GC.start(full_mark: false) if number % 5 == 0
  end
end

def run_scenarios(names, seconds)
  while (name = names.shift)
    method(name).arity.zero? ? repeat(name, seconds) : send(name, seconds)
  end
end

run_scenarios(ARGV[0].split(","), Float(ARGV[1]))
