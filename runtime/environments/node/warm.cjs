// The warm-up's function in CommonJS, whose exports Node finds with a scanner that is slow at its first use.
module.exports = async (context) => ({ status: 200, body: `${context.request.query.a}`, headers: { "X-Warm": "1" } });
