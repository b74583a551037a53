package echoidem_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v4"

	"github.com/idem/idem/core"
	"github.com/idem/idem/echoidem"
	"github.com/idem/idem/keyfunc"
)

func Example() {
	g := core.New(core.Config{})
	e := echo.New()
	e.POST("/orders/:id/ship", func(c echo.Context) error {
		fmt.Println("shipping", c.Param("id"))
		return c.NoContent(http.StatusNoContent)
	}, echoidem.New(g, keyfunc.Shared(), keyfunc.Path("id")))

	for range 2 {
		e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders/7/ship", nil))
	}
	// Output: shipping 7
}
