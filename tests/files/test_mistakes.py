"""Files and names that are nearly right must not give a verdict that is wrong."""


def test_writes_beside_uncached_tokens_are_counted(report, write):
    file = write("a.csv", "Uncached Tokens,Cache Write Tokens,Cache Read Tokens\n3,50,7\n")
    assert report(file)["a"]["cache_creation_tokens"] == 50


def test_there_is_no_all_clear_while_rows_are_refused(run, write):
    shown = run("report", write("a.csv", "input_tokens,cache_read,cache_stored_write\n3,7,0\n3,0,900\n")).out
    assert "Do not rely" in shown and "No route loses" not in shown


def test_a_route_column_of_another_name_is_pointed_out(run, write):
    assert "name their column route" in run("report", write("a.csv", "Feature,input_tokens\nqa,3\n")).err
    assert run("report", write("b.csv", "Route,input_tokens\nb,3\n")).err == ""


def test_daily_totals_are_not_taken_for_calls(run, write):
    ran = run("report", write("a.csv", "Date,Requests,Input Tokens\n2026-12-01,1,300\n2026-12-02,5000,900000\n"))
    assert ran.status == 2 and "line 3" in ran.err and "one call" in ran.err


def test_a_misspelt_route_lists_the_real_ones(run, serve):
    server = serve()
    server.http.post("/v1/usage", json={"route": "contract-qa", "input_tokens": 1})
    ran = run("report", "--route", "contract_qa", "--url", server.url)
    assert ran.status == 2 and "contract-qa" in ran.err
