module reverse

go 1.21
