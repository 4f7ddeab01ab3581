package bench

default allow := false

allow if {
	io.jwt.verify_es256(input.token, data.key)
	[_, claims, _] := io.jwt.decode(input.token)
	claims.iss == data.issuer
	claims.aud == "orders"
	time.now_ns() < claims.exp * 1000000000
	tool := data.tools[input.tool]
	tool.scope in split(claims.scope, " ")
	tool.agents[claims.act.sub]
	is_number(input.arguments.amount)
	input.arguments.amount <= 5000
	tool.groups[claims.perpro.groups[_]]
}
