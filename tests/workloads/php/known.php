<?php
// Spends its CPU time in stacks that are known in advance: known.php SCENARIO,... SECONDS.
// Each function has only the callers that known.chains lists. The tests find lines by their comments.

function burn(int $rounds = 20000): int
{
    $total = 0;
    for ($number = 0; $number < $rounds; $number++) { // burn's loop
        $total = ($total + $number * $number) % 1000003; // burn's body
    }
    return $GLOBALS['total'] = $total;
}

function cpu_time(): float
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] +
        ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

function repeat(string $work, float $seconds): void
{
    for ($end = cpu_time() + $seconds; cpu_time() < $end;) {
        $work();
    }
}

function heavy()
{
    burn(30000);
}

function light()
{
    burn(10000);
}

function shares()
{
    heavy();
    light();
}

function weigh($left, $right)
{
    burn(5000);
    return $left <=> $right;
}

function sort_row($row)
{
    usort($row, 'weigh');
}

function through_c()
{
    array_map('sort_row', [[3, 1, 2], [6, 5, 4]]);
}

function inner_generator()
{
    for ($i = 0; $i < 4; $i++) {
        yield burn(5000);
    }
}

function middle_generator()
{
    yield from inner_generator();
}

function outer_generator()
{
    yield from middle_generator();
}

function generators()
{
    foreach (outer_generator() as $_) {
    }
}

function in_fiber()
{
    burn();
    Fiber::suspend();
    burn();
}

function fibers()
{
    $fiber = new Fiber('in_fiber');
    $fiber->start();
    $fiber->resume();
}

function in_closure()
{
    burn();
}

class Größe
{
    public function __call($name, $arguments)
    {
        self::计算();
    }

    private static function 计算()
    {
        (function () {
            in_closure();
        })();
    }
}

function methods()
{
    (new Größe())->missing();
}

function descend(int $depth)
{
    $depth > 1 ? descend($depth - 1) : burn();
}

function deep()
{
    descend(100);
}

function in_kernel()
{
    random_bytes(1 << 18);
}

function patterns()
{
    preg_match_all('/(a|b)*?c\d/', str_repeat('ab', 300) . 'c');
}

function even()
{
    burn(5000);
}

function odd()
{
    burn(5000);
}

function run_scenarios(string $names, float $seconds)
{
    foreach (explode(',', $names) as $name) {
        repeat($name, $seconds);
    }
}

if (isset($argv[2])) {
    run_scenarios($argv[1], (float) $argv[2]);
}
