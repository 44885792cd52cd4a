<?php
namespace Shop;

function stop($item)
{
    posix_kill(getmypid(), 19);
}

function inner()
{
    yield array_map('Shop\stop', [1]);
}

function middle()
{
    yield from inner();
}

class Größe
{
    public static function outer()
    {
        yield from middle();
    }
}

$object = new class {
    public function run()
    {
        Größe::outer()->current();
    }
};
$object->run();
