/** @param {{request: import("express").Request}} context */
module.exports = async ({ request }) => {
  const name = request.get("X-Fission-Params-Name");
  console.log(`greeting ${name}`);
  return { status: 200, headers: { "Content-Type": "text/plain" }, body: `Hello, ${name}!\n` };
};
