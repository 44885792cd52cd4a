# Checks the output of print_offsets, on standard input, against the offsets that the C compiler
# gave to RJIT when this Ruby was built. Needs Ruby 3.3 or 3.4, and --rjit.
C = RubyVM::RJIT::C
def VALUE_OF(expression) = expression =~ /sizeof\((.*)\)/ ? C.send($1).size : C.const_get(expression)

def FIELD(type, path)
  name, inner = path.split(".")
  C.send(type.delete_prefix("struct ")).offsetof(name.to_sym) + (inner ? C.rb_iseq_location_t.offsetof(inner.to_sym) : 0)
end

$stdin.each_line(chomp: true).grep_v(%r{^//}) do |line|
  check, arguments = line.chop.split("(", 2)
  *what, ours = arguments.split(", ")
  theirs = send(check, *what)
  abort "#{line}: this build has #{theirs}" if theirs != Integer(ours)
end
