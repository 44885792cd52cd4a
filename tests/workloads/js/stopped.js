// Stops itself below one function of each tier. Node 18 to 22 are built without Maglev.
//
//     node --allow-natives-syntax - <stopped.js
let armed = false;
function inner(n) {
  const before = n + 1;
  process._kill(process.pid, armed ? 19 : 0);
  return before;
}
function größe(n) {
  n += 2;
  return inner(n) + 1;
}
function turbofan(n) {
  n *= 3;

  return größe(n) + 1;
}
function helper(n) {
  return next(n) + 1;
}
function maglev(n) {
  n -= 1;
  return helper(n) + 1;
}
const tiers = {};
tiers.sparkplug = function (n) {
  let sum = 100000;
  for (let i = 0; i < n; i++) sum += [i, 70000].length;
  sum += maglev(sum);
  return sum;
};
class Maker {
  计算() {
    let sum = 1;
    sum += tiers.sparkplug(2);
    return sum;
  }
}
// The proxy keeps the compiler from inlining turbofan.
const next = new Proxy(turbofan, {});

for (const f of [inner, größe, turbofan, helper, maglev]) %PrepareFunctionForOptimization(f);
for (let i = 0; i < 3; i++) new Maker().计算();
%OptimizeFunctionOnNextCall(turbofan);
if (parseInt(process.versions.node) > 22) eval("%OptimizeMaglevOnNextCall(maglev)");
else %OptimizeFunctionOnNextCall(maglev);
%CompileBaseline(tiers.sparkplug);
armed = true;
new Maker().计算();
